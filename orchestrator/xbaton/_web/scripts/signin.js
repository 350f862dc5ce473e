// The form that asks for an API token.

import { hasToken, setToken } from "./api.js";
import { fill, h } from "./dom.js";
import { checkbox, field, form } from "./forms.js";
import { main, showHeader } from "./header.js";

export function signInPage(proceed) {
  const wasRefused = hasToken();
  const input = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const token = field(
    "Token",
    input,
    "One of the daemon’s API tokens. With a read token you can look, but not capture.",
  );
  const remember = checkbox("Remember it in this browser");

  function submit() {
    const value = input.value.trim();
    if (!/^[ -~]+$/.test(value))
      return token.showError("A token has only printable ASCII characters.");
    setToken(value, remember.control.checked);
    proceed();
  }

  setToken(null);
  showHeader();
  document.title = "Sign in · xbaton";
  const button = h(".row", h("button.primary", "Sign in"));
  fill(main, form(submit, h("h1", "Sign in"), token, remember, button));
  token.showError(wasRefused && "The daemon does not know that token.");
  input.focus();
}

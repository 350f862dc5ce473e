// The form that asks for an API token.

import { hasToken, token } from "./api.js";
import { fill, h } from "./dom.js";
import { checkbox, field, form } from "./forms.js";
import { main, showHeader } from "./header.js";

export function signInPage(proceed) {
  const wasRefused = hasToken();
  const input = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const entry = field(
    "Token",
    input,
    "One of the daemon’s API tokens. With a read token you can look, but not capture.",
  );
  const remember = checkbox("Remember it in this browser");

  function submit() {
    const value = input.value.trim();
    if (!/^[ -~]+$/.test(value))
      return entry.showError("A token has only printable ASCII characters.");
    token.set(value, remember.control.checked);
    proceed();
  }

  if (wasRefused) token.set(null);
  showHeader();
  document.title = "Sign in · xbaton";
  const button = h(".row", h("button.primary", "Sign in"));
  fill(main, form(submit, h("h1", "Sign in"), entry, remember, button));
  entry.showError(wasRefused && "The daemon does not know that token.");
  input.focus();
}

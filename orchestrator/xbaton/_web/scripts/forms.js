// The parts of a form.

import { fill, h } from "./dom.js";
import { TypedError } from "./typed.js";

/**
 * A labelled control. Its `showError(text)` shows an error, or clears it if `text` is falsy. Its
 * `read(reader)` returns what the reader makes of the text, or shows why it cannot.
 */
export function field(title, control, hint, ...more) {
  const id = title.toLowerCase().replaceAll(" ", "-");
  control.id = id;
  const fault = h("p.fault", { role: "alert" });
  control.setAttribute("aria-describedby", `${id}-about`);
  control.addEventListener("input", () => showError(null));
  function showError(text) {
    fill(fault, text);
    control.setAttribute("aria-invalid", Boolean(text));
    if (!text) return;
    control.closest("details")?.setAttribute("open", "");
    control.form?.querySelector('[aria-invalid="true"]').focus();
  }
  function read(reader) {
    try {
      return reader(control.value.trim());
    } catch (error) {
      if (!(error instanceof TypedError)) throw error;
      return showError(error.message);
    }
  }
  const about = h("", { id: `${id}-about` }, fault, more, h("p.soft", [hint]));
  const element = h(".field", h("label", { for: id }, title), control, about);
  return Object.assign(element, { showError, read });
}

export const hasErrors = (form) => Boolean(form.querySelector('[aria-invalid="true"]'));

/** An input for names and numbers, which a phone must not correct or capitalise. */
export function textInput(attributes) {
  const asTyped = { spellcheck: "false", autocapitalize: "off", autocorrect: "off" };
  return h("input", { ...asTyped, ...attributes });
}

export function checkbox(title, isChecked = false) {
  return h("label.check", h("input", { type: "checkbox", checked: isChecked }), title);
}

export function form(submit, ...children) {
  function onsubmit(event) {
    event.preventDefault();
    submit();
  }
  return h("form.card", { onsubmit }, children);
}

// The parts of a form.

import { fill, h } from "./dom.js";

/** A labelled control. Its `showError(text)` shows an error, or clears it if `text` is falsy. */
export function field(title, control, hint) {
  const id = title.toLowerCase().replaceAll(" ", "-");
  control.id = id;
  const fault = h("p.fault", { role: "alert" });
  control.setAttribute("aria-describedby", `${id}-about`);
  function showError(text) {
    fill(fault, text);
    control.setAttribute("aria-invalid", Boolean(text));
    if (!text) return;
    control.closest("details")?.setAttribute("open", "");
    control.focus();
  }
  const about = h("", { id: `${id}-about` }, fault, h("p.soft", [hint]));
  return Object.assign(h(".field", h("label", { for: id }, title), control, about), { showError });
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

// The form that starts a session.

import { request } from "./api.js";
import { h } from "./dom.js";
import { count, plural } from "./format.js";
import { checkbox, field, form } from "./forms.js";
import { choice, empty } from "./widgets.js";

const FETCH_MODES = { all: "All", suspects: "The suspects and a few peers", none: "None" };

/** @param {Page} page */
export async function captureFormPage(page, { query }) {
  if (!page.mayChange)
    return page.show(
      "New capture",
      empty("Your token may only read", "Sign out, and in with a full token, to start a capture."),
    );
  const { groups } = await page.get("groups");
  const options = groups.map(({ name, hosts }) => {
    const ready = hosts.filter((host) => host.status === "ok").length;
    const text = `${name} (${count(ready)} of ${plural(hosts.length, "host")} ready)`;
    return h("option", { value: name, selected: name === query.get("group") }, text);
  });
  options.push(h("option", { value: "" }, "Other addresses…"));
  const addresses = h("textarea", { rows: 3, placeholder: "w0:8471 w1:8471", spellcheck: "false" });
  const controls = {
    group: h("select", { onchange: () => showFields() }, options),
    service_addresses: addresses,
    duration_ms: h("input", { value: "2s" }),
    steps: h("input", { type: "number", min: 1, value: 5 }),
    labels: h("input", { placeholder: "run=7 change=new-loader", spellcheck: "false" }),
    sample: h("input", { type: "number", min: 1, placeholder: "All" }),
    fetch: h(
      "select",
      Object.entries(FETCH_MODES).map(([value, text]) => h("option", { value }, text)),
    ),
  };
  const fields = {
    group: field("Group", controls.group),
    service_addresses: field(
      "Addresses",
      controls.service_addresses,
      "Agents or profiler servers that the daemon’s allowed_addresses permit.",
    ),
    duration_ms: field(
      "Duration",
      controls.duration_ms,
      "Such as 500ms or 2s. A verdict needs three steps, and is surer with ten.",
    ),
    steps: field("Number of steps", controls.steps, "The job must run under xbaton run."),
    labels: field("Labels", controls.labels, "Optional, to find the session by."),
    sample: field("Hosts to sample", controls.sample, "Capture only this many, chosen at random."),
    fetch: field("Traces to fetch", controls.fetch, "The findings cover every source in any case."),
  };
  const python = checkbox("Record every Python call, which slows the job");
  const merge = checkbox("Merge the sources into one timeline", true);
  const button = h("button.primary", "Start capture");
  let length = "For a time";

  function showFields(wantedLength = length) {
    length = wantedLength;
    fields.group.hidden = !groups.length;
    fields.service_addresses.hidden = Boolean(controls.group.value);
    fields.duration_ms.hidden = length !== "For a time";
    fields.steps.hidden = length !== "For some steps";
    for (const name of ["service_addresses", "duration_ms", "steps"]) {
      Object.assign(controls[name], { required: true, disabled: fields[name].hidden });
    }
  }

  function requestBody() {
    const words = (name) => controls[name].value.split(/[\s,]+/).filter(Boolean);
    const pair = (word) => [word.split("=")[0], word.split("=").slice(1).join("=")];
    return {
      ...(controls.group.value
        ? { group: controls.group.value }
        : { service_addresses: words("service_addresses") }),
      profiler_options: {
        duration_ms: fields.duration_ms.hidden ? 0 : controls.duration_ms.value.trim(),
        python_tracer_level: Number(python.control.checked),
      },
      steps: fields.steps.hidden ? 0 : Number(controls.steps.value),
      labels: Object.fromEntries(words("labels").map(pair)),
      sample: Number(controls.sample.value),
      fetch: controls.fetch.value,
      merge: merge.control.checked,
    };
  }

  async function submit() {
    for (const each of Object.values(fields)) each.showError(null);
    button.disabled = true;
    try {
      const body = requestBody();
      const { id } = await request("sessions", { method: "POST", body, signal: page.signal });
      location.hash = `#/sessions/${id}`;
    } catch (error) {
      const fieldOf = (fault) =>
        Object.keys(fields).find(
          (name) => !fields[name].hidden && fault.field.split(".").includes(name),
        );
      if (!error.fields?.length || !error.fields.every(fieldOf)) throw error;
      for (const fault of error.fields.toReversed())
        fields[fieldOf(fault)].showError(fault.message);
    } finally {
      button.disabled = false;
    }
  }

  showFields();
  page.show(
    "New capture",
    form(
      () => page.runAction(submit),
      h("h1", "New capture"),
      fields.group,
      fields.service_addresses,
      choice("Length", ["For a time", "For some steps", "Until stopped"], showFields),
      fields.duration_ms,
      fields.steps,
      fields.labels,
      h(
        "details",
        h("summary", "More options"),
        h(".stack", fields.sample, fields.fetch, python, merge),
      ),
      h(".row", button),
    ),
  );
  (groups.length ? controls.group : controls.service_addresses).focus();
}

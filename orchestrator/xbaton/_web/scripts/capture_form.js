// The form that starts a session.

import { fill, h } from "./dom.js";
import { sentence } from "./format.js";
import { checkbox, field, form, hasErrors, textInput } from "./forms.js";
import { groupChooser, readGroup } from "./group_chooser.js";
import { sessionStarter } from "./starting.js";
import { readCount, readDuration, readLabels, TypedError } from "./typed.js";
import { choice, empty, labels } from "./widgets.js";

const FETCH_MODES = { all: "All", suspects: "The suspects and a few peers", none: "None" };
const [TIME, STEPS, OPEN] = ["For a time", "For some steps", "Until stopped"];

/** @param {Page} page */
export async function captureFormPage(page, { query }) {
  if (!page.mayChange)
    return page.show(
      "New capture",
      empty("Your token may only read", "Sign out, and in with a full token, to start a capture."),
    );
  const { groups } = await page.get("groups");
  const { group, finder } = groupChooser(groups, query.get("group"), () => showFields());
  const fields = { group: field("Group", group), ...otherFields() };
  if (finder) group.before(finder);
  const python = checkbox("Record every Python call, which slows the job");
  const merge = checkbox("Merge the sources into one timeline", true);
  const button = h("button.primary", "Start capture");
  const start = sessionStarter(page);
  let length = TIME;

  function showFields(wantedLength = length) {
    length = wantedLength;
    fields.group.hidden = !groups.length && !query.get("group");
    fields.service_addresses.hidden = Boolean(group.value);
    fields.duration_ms.hidden = length !== TIME;
    fields.steps.hidden = fields.first_step.hidden = length !== STEPS;
  }

  /** A field that is hidden or left empty is undefined, and so is not sent. */
  function requestBody() {
    const read = (name, reader) => (fields[name].hidden ? undefined : fields[name].read(reader));
    const optional = (reader) => (text) => (text ? reader(text) : undefined);
    return {
      group: read("group", readGroup),
      service_addresses: read("service_addresses", String),
      profiler_options: {
        duration_ms: read("duration_ms", readDuration) ?? 0,
        python_tracer_level: Number(python.control.checked),
      },
      steps: read("steps", readCount),
      first_step: read("first_step", optional(readCount)),
      labels: Object.fromEntries(read("labels", readLabels) ?? []),
      sample: read("sample", optional(readCount)),
      fetch: read("fetch", String),
      merge: merge.control.checked,
    };
  }

  async function submit() {
    for (const each of Object.values(fields)) each.showError(null);
    const body = requestBody();
    if (hasErrors(element)) return;
    button.setAttribute("aria-disabled", "true");
    try {
      await start("sessions", body);
    } catch (error) {
      const fieldOf = (fault) =>
        fault.field.split(".").find((name) => Object.hasOwn(fields, name) && !fields[name].hidden);
      if (!error.fields?.length || !error.fields.every(fieldOf)) throw error;
      for (const fault of error.fields) fields[fieldOf(fault)].showError(sentence(fault.message));
    } finally {
      button.removeAttribute("aria-disabled");
    }
  }

  const element = form(
    () => page.runAction(submit),
    h("h1", "New capture"),
    fields.group,
    fields.service_addresses,
    choice("Length", [TIME, STEPS, OPEN], showFields),
    fields.duration_ms,
    h(".side-by-side", fields.steps, fields.first_step),
    fields.labels,
    h(
      "details",
      h("summary", "More options"),
      h(".stack", fields.sample, fields.fetch, python, merge),
    ),
    h(".row", button),
  );
  showFields();
  page.show("New capture", element);
  (fields.group.hidden ? element.querySelector("textarea") : (finder ?? group)).focus();
}

/** The fields besides the group, by their names in the request. */
function otherFields() {
  const countInput = (attributes) => textInput({ inputmode: "numeric", ...attributes });
  const fetchOption = ([value, text]) => h("option", { value }, text);
  return {
    service_addresses: field(
      "Addresses",
      h("textarea", { rows: 3, placeholder: "w0:8471 node[01-04]:8471", spellcheck: "false" }),
      "Agents or profiler servers that the daemon’s allowed_addresses permit.",
    ),
    duration_ms: field(
      "Duration",
      textInput({ value: "2s" }),
      "Such as 500ms or 2s. A verdict needs three steps, and is surer with ten.",
    ),
    steps: field("Number of steps", countInput({ value: 5 }), "The job must run under xbaton run."),
    first_step: field(
      "First step",
      countInput({ placeholder: "The next" }),
      "The capture waits for this step.",
    ),
    labels: labelsField(),
    sample: field(
      "Hosts to sample",
      countInput({ placeholder: "All" }),
      "Capture only this many, chosen at random.",
    ),
    fetch: field(
      "Traces to fetch",
      h("select", Object.entries(FETCH_MODES).map(fetchOption)),
      "The findings cover every source in any case.",
    ),
  };
}

/** It shows the labels as they are read, so that nobody has to guess where one ends. */
function labelsField() {
  const preview = h("p.preview");
  function oninput() {
    try {
      fill(preview, labels(Object.fromEntries(readLabels(input.value.trim()))));
    } catch (error) {
      if (!(error instanceof TypedError)) throw error;
      fill(preview); // The text may be half typed, so the error waits for Start.
    }
  }
  const input = textInput({ placeholder: "run=7 note=new data loader", oninput });
  const hint = "Optional, to find the session by. Quote a value that has name= in it.";
  return field("Labels", input, hint, preview);
}

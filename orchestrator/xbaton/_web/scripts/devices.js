// Where each device's time goes, and why it is idle.

import { h } from "./dom.js";
import { bytes, time } from "./format.js";
import { measuredColumn, table } from "./table.js";
import { card, legend, meter, name } from "./widgets.js";

const PAGE_SIZE = 8;

/** @typedef {Api.DeviceReport & { title: string }} Device */

/** @param {Api.Report} report */
export function deviceCard(report) {
  const isAlone = report.sources.length === 1;
  /** @type {(source: Api.SourceReport) => Device[]} */
  const devicesOf = (source) =>
    (source.devices ?? []).map((device) => {
      const own = device.name.replace(/^\/device:/, "");
      return { ...device, title: isAlone ? own : `${source.name} · ${own}` };
    });
  const devices = report.sources.flatMap(devicesOf);
  if (!devices.length) return null;
  /** @type {(title: string, key: (device: Device) => number, format?: Function) => any} */
  const measured = (title, key, format = time) => measuredColumn(devices, title, key, format);
  /** @type {Column<Device>} */
  const title = { title: "Device", key: (each) => each.title, cell: (each) => name(each.title) };

  /** @param {Device} device */
  function bars({ compute_ms, exposed_communication_ms, copy_ms, idle_ms }) {
    const wholeMs = compute_ms + exposed_communication_ms + copy_ms + idle_ms;
    return meter({
      compute: compute_ms / wholeMs,
      wait: exposed_communication_ms / wholeMs,
      scope: copy_ms / wholeMs,
      idle: idle_ms / wholeMs,
    });
  }
  const parts = legend({
    compute: "Compute",
    wait: "Communication",
    scope: "Copies",
    idle: "Idle",
  });
  const usageColumns = [
    title,
    { title: parts, kind: "wide", cell: bars },
    measured("Compute", (each) => each.compute_ms),
    measured("Exposed communication", (each) => each.exposed_communication_ms),
    measured("Copies", (each) => each.copy_ms),
    measured("Idle", (each) => each.idle_ms),
    measured(
      "Overlap",
      (each) => each.overlap_percent,
      (percent) => `${Math.round(percent)}%`,
    ),
    measured("Memory", (each) => each.memory_bytes, bytes),
  ];
  const causes = [
    measured("Input", ({ idle }) => idle.input_ms),
    measured("Launching", ({ idle }) => idle.launch_ms),
    measured("Synchronising", ({ idle }) => idle.synchronisation_ms),
    measured("Compiling", ({ idle }) => idle.compilation_ms),
  ];
  const idleColumns = [title, ...causes, measured("Other", ({ idle }) => idle.other_ms)];
  const [usage, idle] = [usageColumns, idleColumns].map((columns) =>
    table(columns, [], { pageSize: PAGE_SIZE }),
  );
  const period = report.step_ms ? "Means for one step" : "Totals";
  const about = `${period}. Overlap is the share of communication that compute hides`;
  const why = causes.some(Boolean) && [h("h3", "Why it is idle"), idle];
  function show(sources) {
    for (const rows of [usage, idle]) rows.show(sources.flatMap(devicesOf));
  }
  return Object.assign(card({ title: "Device time", about }, usage, why), { show });
}

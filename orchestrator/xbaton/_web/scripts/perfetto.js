// Opens a session in Perfetto's interface. The trace goes from this tab to that one, and no further.
//
// The interface drops messages until it has loaded, so it is sent "PING" until it answers "PONG".
// See https://perfetto.dev/docs/visualization/deep-linking-to-perfetto-ui.

import { ApiError, requestBytes } from "./api.js";
import { fill, h } from "./dom.js";

const PING_MS = 100;
const MAX_WAIT_MS = 60_000;

/**
 * @param {{ page: Page, route: string }} daemon
 * @param {() => string[]} sourceNames Returns those to open, or none for all.
 */
export function perfettoButton({ page, route }, label, id, sourceNames = () => []) {
  const button = h("button", { onclick: () => isBusy() || page.runAction(open) }, label);
  const isBusy = () => button.getAttribute("aria-disabled") === "true";

  async function open() {
    const url = page.daemon.perfetto_url;
    // A browser opens a tab only during the click, so this cannot wait for the trace.
    const tab = window.open(url);
    if (!tab) throw failure("the browser blocked Perfetto’s tab; allow pop-ups for this page");
    const ending = new AbortController();
    const signal = AbortSignal.any([ending.signal, page.signal]);
    fill(button, "Converting…").setAttribute("aria-disabled", "true");
    try {
      const query = new URLSearchParams(sourceNames().map((name) => ["source", name]));
      const converted = requestBytes(`${route}/perfetto?${query}`, { signal });
      const [buffer] = await Promise.all([converted, answered(tab, url, signal)]);
      const perfetto = { buffer, title: `xbaton ${id}`, fileName: `${id}.pftrace` };
      tab.postMessage({ perfetto }, new URL(url).origin, [buffer]);
    } catch (error) {
      tab.close(); // This brings the user back to the error.
      throw error;
    } finally {
      ending.abort();
      fill(button, label).removeAttribute("aria-disabled");
    }
  }
  return button;
}

const failure = (message) => new ApiError(null, { message });

/** Wait until the interface at `url` is ready in `tab`. */
async function answered(tab, url, signal) {
  const { origin } = new URL(url);
  let isReady = false;
  const onMessage = (event) => {
    isReady ||= event.source === tab && event.origin === origin && event.data === "PONG";
  };
  addEventListener("message", onMessage, { signal });
  for (const deadline = Date.now() + MAX_WAIT_MS; !isReady; ) {
    signal.throwIfAborted();
    if (tab.closed) throw failure("Perfetto’s tab was closed before it took the trace");
    if (Date.now() > deadline)
      throw failure(
        `Perfetto at ${url} does not answer; if this browser cannot reach it, set \`perfetto_url\` in the daemon’s configuration`,
      );
    // A ping tells nothing, and naming the origin would log an error until the tab has loaded.
    tab.postMessage("PING", "*");
    await new Promise((resolve) => setTimeout(resolve, PING_MS));
  }
}

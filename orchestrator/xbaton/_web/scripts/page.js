// The state of the page that is open. Its requests and polling are aborted when the user leaves it.

import { ApiError, request } from "./api.js";
import { fill, h } from "./dom.js";
import { sentence } from "./format.js";
import { main } from "./header.js";
import { notice } from "./widgets.js";

const RETRY_MS = 2000;
// Polling pauses for at least this many times as long as the slowest request took.
const BACKOFF_FACTOR = 10;

export class Page {
  #leaving = new AbortController();
  #alerts = h(".stack.tight", { role: "alert" });
  #onFailure;
  #slowestMs = 0;
  signal = this.#leaving.signal;
  /** @type {Api.DaemonStatus} */
  daemon = null;

  constructor(onFailure) {
    this.#onFailure = onFailure;
  }

  get mayChange() {
    return this.daemon.access === "full";
  }

  leave() {
    this.#leaving.abort();
  }

  show(title, ...content) {
    this.signal.throwIfAborted();
    document.title = `${title} · xbaton`;
    const refusal = this.daemon?.config_error;
    const refused = `The new configuration is refused, and the old one is in force: ${refusal}`;
    const warnings = [...(refusal ? [refused] : []), ...(this.daemon?.warnings ?? [])];
    const notices = warnings.map((text) => notice("warning", text));
    fill(main, this.#alerts, notices, content);
  }

  /** @template {string} Route @param {Route} route @returns {Promise<Reply<Route>>} */
  get(route, query = {}) {
    return this.retry(async () => {
      const began = performance.now();
      const reply = await request(route, { query, signal: this.signal });
      this.#slowestMs = Math.max(this.#slowestMs, performance.now() - began);
      return reply;
    });
  }

  /** Show a card, made by `view`, for each named item from `load`, and keep the cards current. */
  async pollCards({ title, placeholder, everyMs, load, view }) {
    const body = h(".stack");
    this.show(title, h("h1", title), body);
    for (let names, cards; ; await this.pause(everyMs)) {
      const items = await load();
      const current = items.map((item) => item.name).join();
      if (current !== names) {
        [names, cards] = [current, items.map(view)];
        fill(body, cards, !items.length && placeholder);
      }
      for (const [index, item] of items.entries()) cards[index].show(item);
    }
  }

  /** Repeat `attempt` after each transient error, and show an alert until it succeeds. */
  async retry(attempt) {
    for (let hasFailed = false; ; hasFailed = true) {
      try {
        const result = await attempt();
        if (hasFailed) this.clearAlerts();
        return result;
      } catch (error) {
        if (!(error instanceof ApiError && error.isTransient)) throw error;
        this.#alert(`${sentence(error.message)} What is shown may be out of date. Trying again…`);
        await this.pause(RETRY_MS);
      }
    }
  }

  /** Run an action that the user asked for, without retries, and show its error if it fails. */
  async runAction(action) {
    try {
      this.clearAlerts();
      await action();
    } catch (error) {
      if (!(error instanceof ApiError) || error.status === 401) return this.#onFailure(error);
      this.#alert(sentence(error.message));
      this.#alerts.scrollIntoView({ block: "nearest" });
    }
  }

  clearAlerts() {
    fill(this.#alerts);
  }

  /** Wait for `ms`, or longer if the daemon answers slowly, and then until the tab is visible. */
  async pause(ms) {
    const pauseMs = Math.max(ms, BACKOFF_FACTOR * this.#slowestMs);
    await new Promise((resolve) => setTimeout(resolve, pauseMs));
    this.#slowestMs = 0;
    const onVisible = (call) => document.addEventListener("visibilitychange", call, { once: true });
    if (document.hidden) await new Promise(onVisible);
    this.signal.throwIfAborted();
  }

  #alert(text) {
    this.signal.throwIfAborted();
    fill(this.#alerts, notice("error", text));
    if (!this.#alerts.isConnected) main.prepend(this.#alerts);
  }
}

// The state of the page that is open. Its requests and polling are aborted when the user leaves it.

import { Alerts } from "./alerts.js";
import { ApiError, NO_ANSWER, request } from "./api.js";
import { fill, h, refill } from "./dom.js";
import { main } from "./header.js";
import { folded } from "./messages.js";
import { withCode } from "./widgets.js";

const RETRY_MS = 1000;
// Every page asks for the daemon's status this often, and says so if the answer takes as long.
const STATUS_MS = 3000;
// Nothing tells a browser that a connection has died. So it gives up on an answer after this long,
// and in case the daemon is only slow, waits twice as long the next time.
const PATIENCE_MS = 20_000;
// To spare a busy daemon, polling pauses for a multiple of the time that the slowest request took.
// The limit keeps one stall from silencing the page for minutes.
const [BACKOFF_FACTOR, MAX_BACKOFF_MS] = [10, 5000];

export class Page {
  #leaving = new AbortController();
  #alerts = new Alerts();
  #warnings = h(".stack");
  #onFailure;
  #slowestMs = 0;
  signal = this.#leaving.signal;
  /** The latest status. @type {Api.DaemonStatus} */
  daemon = null;

  /** `reload` leaves this page, and opens it anew. */
  constructor({ onFailure, reload }) {
    this.#onFailure = (error) => this.signal.aborted || onFailure(error);
    this.reload = reload;
  }

  get mayChange() {
    return this.daemon.access === "full";
  }

  /** Get the daemon's status, and keep it and its warnings current until the page is left. */
  async connect() {
    await this.#getStatus();
    this.#followStatus().catch(this.#onFailure);
  }

  leave() {
    this.#leaving.abort();
  }

  show(title, ...content) {
    this.signal.throwIfAborted();
    document.title = `${title} · xbaton`;
    fill(main, this.#alerts.element, this.#warnings, content);
  }

  /**
   * For a route that is known to be slow, pass how long to wait before asking again.
   * @template {string} Route @param {Route} route @returns {Promise<Reply<Route>>}
   */
  get(route, query = {}, patienceMs = PATIENCE_MS) {
    return this.retry(async () => {
      const began = performance.now();
      try {
        return await request(route, { query, signal: this.signal, patienceMs });
      } finally {
        const tookMs = performance.now() - began;
        this.#slowestMs = Math.max(this.#slowestMs, tookMs);
        patienceMs = Math.max(patienceMs, 2 * tookMs);
      }
    });
  }

  /**
   * Repeat `attempt` after each transient error, and show an alert until it succeeds. An attempt
   * that goes on, such as a stream, calls the function that it is given as soon as it works.
   */
  async retry(attempt) {
    const key = Symbol();
    const recovered = () => this.#setStale(key, null);
    try {
      for (; ; await this.#sleep(RETRY_MS)) {
        try {
          return await attempt(recovered);
        } catch (error) {
          if (!(error instanceof ApiError && error.isTransient)) throw error;
          this.#setStale(key, error.message);
        }
      }
    } finally {
      recovered();
    }
  }

  /** Run an action that the user asked for, without retries, and show its error if it fails. */
  async runAction(action) {
    try {
      this.clearAlerts();
      await action();
    } catch (error) {
      if (!(error instanceof ApiError) || error.status === 401) this.#onFailure(error);
      else if (!this.signal.aborted) this.#alerts.setFailure(error.message);
    }
  }

  clearAlerts() {
    this.#alerts.setFailure(null);
  }

  /** Wait for `ms`, or longer if the daemon answers slowly, and then until the tab is visible. */
  pause(ms) {
    const backoffMs = Math.min(BACKOFF_FACTOR * this.#slowestMs, MAX_BACKOFF_MS);
    this.#slowestMs = 0;
    return this.#sleep(Math.max(ms, backoffMs));
  }

  async #sleep(ms) {
    await new Promise((resolve) => setTimeout(resolve, ms));
    const onVisible = (call) => document.addEventListener("visibilitychange", call, { once: true });
    if (document.hidden) await new Promise(onVisible);
    this.signal.throwIfAborted();
  }

  async #followStatus() {
    const { access } = this.daemon;
    while (this.daemon.access === access) {
      await this.#sleep(STATUS_MS);
      await this.#getStatus();
    }
    this.reload();
  }

  async #getStatus() {
    const overdue = setTimeout(() => this.#setStale("status", NO_ANSWER), STATUS_MS);
    this.daemon = await this.get("status").finally(() => clearTimeout(overdue));
    this.#setStale("status", null);
    const warnings = warningsOf(this.daemon);
    refill(this.#warnings, warnings.join(), () => folded("warning", warnings.map(withCode)));
  }

  #setStale(key, cause) {
    if (!this.signal.aborted) this.#alerts.setStale(key, cause);
  }
}

/** @param {Api.DaemonStatus} status */
function warningsOf({ config_error: refusal, warnings = [] }) {
  const refused = `The new configuration is refused, and the old one is in force: ${refusal}`;
  return refusal ? [refused, ...warnings] : warnings;
}

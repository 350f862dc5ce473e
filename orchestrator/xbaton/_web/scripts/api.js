// The client for the daemon's API. The token is sent only in a header.

import { h } from "./dom.js";
import { TokenStore } from "./token.js";

// Behind a proxy the page has a path prefix, which may lack a trailing slash.
export const daemonUrl = location.origin + location.pathname.replace(/\/$/, "");

export const token = new TokenStore(daemonUrl);

export const NO_ANSWER = "the daemon does not answer";
// The daemon repeats itself on a stream every 5 s, so one that is silent for this long is broken.
const STREAM_PATIENCE_MS = 12_000;
const CHANGE_PATIENCE_MS = 60_000;

export class ApiError extends Error {
  /** `status` is null if the daemon did not answer. */
  constructor(status, { message, fields = [] }) {
    super(message);
    this.status = status;
    this.fields = fields;
  }

  get isTransient() {
    return this.status == null || this.status >= 500;
  }
}

export const hasToken = () => Boolean(token.value);
export const sessionRoute = (id) => `sessions/${encodeURIComponent(id)}`;

/** A list in `query` repeats its parameter. */
export function apiUrl(route, query = {}) {
  const pairs = Object.entries(query).flatMap(([name, value]) =>
    [value].flat().map((each) => [name, each]),
  );
  const given = new URLSearchParams(pairs.filter(([, value]) => value != null && value !== ""));
  return `${daemonUrl}/api/v1/${route}${given.size ? "?" : ""}${given}`;
}

export async function request(route, options) {
  const response = await send(route, options);
  return response.status === 204 ? null : translateErrors(response.json());
}

/** Return a route's bytes, as an ArrayBuffer. */
export async function requestBytes(route, options) {
  return translateErrors((await send(route, options)).arrayBuffer());
}

/**
 * Have the browser save one of a session's files. A download cannot send a header, so it uses a
 * ticket. Nor does it tell the page of a refusal, so first ask for one byte of the file.
 */
export async function download(session, file, query = {}) {
  const route = `${session}/${file}`;
  try {
    await (await send(route, { query, headers: { Range: "bytes=0-0" } })).body.cancel();
  } catch (error) {
    if (error.status !== 416) throw error; // An empty file has no such byte.
  }
  const { ticket } = await request(`${session}/ticket`);
  h("a", { href: apiUrl(route, { ...query, ticket }), download: "" }).click();
}

/** Return 32 random hex digits. `crypto.randomUUID` is absent on plain HTTP. */
export function randomKey() {
  const hex = (byte) => byte.toString(16).padStart(2, "0");
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), hex).join("");
}

/** Yield the name and data of each server-sent event. EventSource could not send the token. */
export async function* events(route, signal) {
  const { body } = await send(route, { signal, patienceMs: STREAM_PATIENCE_MS });
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  const close = () => reader.cancel().catch(() => null); // A broken stream has thrown already.
  try {
    for (let pending = ""; ; ) {
      const { done, value } = await within(STREAM_PATIENCE_MS, reader.read(), close);
      if (done) return;
      const blocks = (pending + value).split("\n\n");
      pending = blocks.pop();
      for (const block of blocks) {
        const [, name, data] = block.match(/^event: (\w+)\ndata: (.*)$/s) ?? [];
        if (name) yield [name, JSON.parse(data)];
      }
    }
  } finally {
    close();
  }
}

/** With `patienceMs`, give up if the answer has not begun by then. */
async function send(route, options) {
  const { method = "GET", query = {}, body = null } = options ?? {};
  const patienceMs = options?.patienceMs ?? (method === "GET" ? null : CHANGE_PATIENCE_MS);
  const headers = {
    ...options?.headers,
    ...(token.value && { Authorization: `Bearer ${token.value}` }),
    ...(body && { "Content-Type": "application/json" }),
  };
  const timeout = new AbortController();
  const signal = AbortSignal.any([timeout.signal, options?.signal].filter(Boolean));
  const init = { method, headers, signal, body: body && JSON.stringify(body) };
  const answer = fetch(apiUrl(route, query), { ...init, cache: "no-store" });
  const response = await within(patienceMs, answer, () => timeout.abort(new Error(NO_ANSWER)));
  if (response.ok) return response;
  const reply = await response.json().catch(() => null);
  const fallback = { message: `the answer was HTTP ${response.status}` };
  throw new ApiError(response.status, reply?.error?.message ? reply.error : fallback);
}

/** Await a transfer, and call `giveUp` to end it if it takes more than `ms`, unless that is null. */
async function within(ms, transfer, giveUp) {
  const timer = ms && setTimeout(giveUp, ms);
  return translateErrors(transfer).finally(() => clearTimeout(timer));
}

async function translateErrors(promise) {
  try {
    return await promise;
  } catch (error) {
    if (error.name === "AbortError") throw error;
    throw new ApiError(null, { message: NO_ANSWER });
  }
}

// The client for the daemon's API. The token is sent only in a header, and kept in the browser.

import { tryStorage } from "./header.js";

// Behind a proxy the page has a path prefix, which may lack a trailing slash.
export const daemonUrl = location.origin + location.pathname.replace(/\/$/, "");

const TOKEN_KEY = `xbaton token ${daemonUrl}`;
let token = tryStorage(() => sessionStorage.getItem(TOKEN_KEY) ?? localStorage.getItem(TOKEN_KEY));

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

export const hasToken = () => Boolean(token);
export const sessionRoute = (id) => `sessions/${encodeURIComponent(id)}`;

export function setToken(value, remember = false) {
  token = value;
  tryStorage(() => {
    for (const storage of [sessionStorage, localStorage]) storage.removeItem(TOKEN_KEY);
    if (value) (remember ? localStorage : sessionStorage).setItem(TOKEN_KEY, value);
  });
}

export function apiUrl(route, query = {}) {
  const given = new URLSearchParams(
    Object.entries(query).filter(([, value]) => value != null && value !== ""),
  );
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

/** Return 32 random hex digits. `crypto.randomUUID` is absent on plain HTTP. */
export function randomKey() {
  const hex = (byte) => byte.toString(16).padStart(2, "0");
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), hex).join("");
}

/** Yield the name and data of each server-sent event. EventSource could not send the token. */
export async function* events(route, signal) {
  const { body } = await send(route, { signal });
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  for (let pending = ""; ; ) {
    const { done, value } = await translateErrors(reader.read());
    if (done) return;
    const blocks = (pending + value).split("\n\n");
    pending = blocks.pop();
    for (const block of blocks) {
      const [, name, data] = block.match(/^event: (\w+)\ndata: (.*)$/s) ?? [];
      if (name) yield [name, JSON.parse(data)];
    }
  }
}

async function send(route, options) {
  const { method = "GET", query = {}, body = null, signal = null } = options ?? {};
  const headers = {
    ...options?.headers,
    ...(token && { Authorization: `Bearer ${token}` }),
    ...(body && { "Content-Type": "application/json" }),
  };
  const init = { method, headers, signal, body: body && JSON.stringify(body) };
  const url = apiUrl(route, query);
  const response = await translateErrors(fetch(url, { ...init, cache: "no-store" }));
  if (response.ok) return response;
  const reply = await response.json().catch(() => null);
  const fallback = { message: `the answer was HTTP ${response.status}` };
  throw new ApiError(response.status, reply?.error?.message ? reply.error : fallback);
}

async function translateErrors(promise) {
  try {
    return await promise;
  } catch (error) {
    if (error.name === "AbortError") throw error;
    throw new ApiError(null, { message: "the daemon does not answer" });
  }
}

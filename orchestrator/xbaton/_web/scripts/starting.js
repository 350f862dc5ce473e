// Starts sessions so that a second press of a button, after a lost answer, starts no second one.

import { ApiError, randomKey, request } from "./api.js";

// A press that comes this long after the last asks for a new session, and not for the old one.
const REPEAT_WITHIN_MS = 600_000;

export const sessionHref = (id) => `#/sessions/${encodeURIComponent(id)}`;

/**
 * Return a function that posts to a route, and opens the session that the daemon answers with.
 * A request that it has sent before gets the same Idempotency-Key.
 * @param {Page} page
 */
export function sessionStarter(page) {
  /** @type {Map<string, { key: string, sentMs: number }>} */
  const sent = new Map();
  return async (route, body = null) => {
    const asked = JSON.stringify([route, body]);
    const isRepeat = Date.now() - sent.get(asked)?.sentMs < REPEAT_WITHIN_MS;
    const key = isRepeat ? sent.get(asked).key : randomKey();
    sent.set(asked, { key, sentMs: Date.now() });
    const headers = { "Idempotency-Key": key };
    try {
      const reply = await request(route, { method: "POST", body, headers, signal: page.signal });
      location.hash = sessionHref(reply.id);
    } catch (error) {
      if (!(error instanceof ApiError && error.isTransient)) throw error;
      const message = `${error.message}. Try again: if the session did begin, that opens it`;
      throw new ApiError(error.status, { message });
    }
  };
}

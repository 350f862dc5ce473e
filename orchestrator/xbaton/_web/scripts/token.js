// Keeps the API token in the browser: for one tab, or for all if the user asks.
//
// Signing out must also reach a tab that has its own token, and that may be asleep or showing
// another site just then. So a sign-out leaves a mark in the shared storage, and a tab drops its
// token as soon as it finds a mark that it has not seen.

import { tryStorage } from "./header.js";

export class TokenStore {
  #tokenKey;
  #markKey;
  #token;
  #seenMark;

  constructor(daemonUrl) {
    this.#tokenKey = `xbaton token ${daemonUrl}`;
    this.#markKey = `xbaton signed out ${daemonUrl}`;
    this.#token = tryStorage(() => sessionStorage.getItem(this.#tokenKey)) ?? this.#remembered();
    this.#seenMark = tryStorage(() => sessionStorage.getItem(this.#markKey));
  }

  get value() {
    this.#heedSignOut();
    return this.#token;
  }

  set(token, remember = false) {
    this.#heedSignOut();
    this.#token = token;
    tryStorage(() => {
      for (const storage of [sessionStorage, localStorage]) storage.removeItem(this.#tokenKey);
      if (token) (remember ? localStorage : sessionStorage).setItem(this.#tokenKey, token);
    });
  }

  signOut() {
    this.set(null);
    tryStorage(() => localStorage.setItem(this.#markKey, String(Date.now())));
    this.#heedSignOut();
  }

  /** Call `listener` when another tab has signed out. */
  onSignOut(listener) {
    addEventListener("storage", ({ key }) => key === this.#markKey && listener());
    // The back button restores a page as it was left, without the events that it has missed.
    addEventListener("pageshow", () => this.#heedSignOut() && listener());
  }

  /** Drop this tab's token if there is a new mark, and return whether there is. */
  #heedSignOut() {
    const mark = tryStorage(() => localStorage.getItem(this.#markKey));
    if (!mark || mark === this.#seenMark) return false;
    // A token that is remembered by now was entered after the sign-out.
    [this.#token, this.#seenMark] = [this.#remembered(), mark];
    tryStorage(() => {
      sessionStorage.removeItem(this.#tokenKey);
      sessionStorage.setItem(this.#markKey, mark);
    });
    return true;
  }

  #remembered() {
    return tryStorage(() => localStorage.getItem(this.#tokenKey));
  }
}

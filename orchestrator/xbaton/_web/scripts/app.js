// The entry point of the daemon's pages. The URL's fragment, after `#`, chooses the page.

import { hasToken, token } from "./api.js";
import { captureFormPage } from "./capture_form.js";
import { comparePage } from "./compare_page.js";
import { fill, h } from "./dom.js";
import { sentence } from "./format.js";
import { groupPage } from "./group_page.js";
import { groupsPage } from "./groups.js";
import { main, showHeader } from "./header.js";
import { jobsPage } from "./jobs.js";
import { Page } from "./page.js";
import { schedulesPage } from "./schedules.js";
import { sessionListPage } from "./session_list.js";
import { sessionPage } from "./session_page.js";
import { signInPage } from "./signin.js";
import { empty, tag } from "./widgets.js";

const PAGES = new Map([
  ["sessions", sessionListPage],
  ["jobs", jobsPage],
  ["groups", groupsPage],
  ["schedules", schedulesPage],
  ["new", captureFormPage],
  ["compare", comparePage],
]);
const PAGES_BY_ID = new Map([
  ["sessions", sessionPage],
  ["groups", groupPage],
]);
const SECTIONS = { sessions: "Sessions", jobs: "Jobs", groups: "Groups", schedules: "Schedules" };
let currentPage;

async function navigate() {
  currentPage?.leave();
  const page = new Page({ onFailure: fail, reload: navigate });
  currentPage = page;
  const [, section = "sessions", id, query] =
    location.hash.match(/^#\/([^/?]+)?(?:\/([^?]+))?\??(.*)$/) ?? [];
  const render = (id ? PAGES_BY_ID : PAGES).get(section);
  fill(main, h("p.soft", "Loading…")).focus({ preventScroll: true });
  scrollTo(0, 0);
  try {
    await page.connect();
    showNavigation(section, page);
    if (render) await render(page, { id, query: new URLSearchParams(query) });
    else showFailure("There is no such page", "");
  } catch (error) {
    if (page === currentPage) fail(error);
  }
}

function showNavigation(current, { mayChange }) {
  const link = ([section, title]) =>
    h("a", { href: `#/${section}`, "aria-current": section === current && "page" }, title);
  function signOut() {
    token.signOut();
    navigate();
  }
  showHeader(
    h("nav", Object.entries(SECTIONS).map(link)),
    mayChange ? h("a.button.primary", { href: "#/new" }, "New capture") : tag("read only"),
    hasToken() && h("button.quiet", { onclick: signOut }, "Sign out"),
  );
}

function fail(error) {
  if (error.name === "AbortError") return;
  currentPage.leave();
  if (error.status === 401) return signInPage(navigate);
  const title = error.status === 404 ? "Not found" : "This page cannot be shown";
  showFailure(title, sentence(error.message));
  if (!("status" in error)) reportError(error);
}

function showFailure(title, text) {
  document.title = `${title} · xbaton`;
  fill(main, empty(title, text, h("a", { href: "#/sessions" }, "All sessions")));
}

showHeader();
addEventListener("hashchange", navigate);
token.onSignOut(navigate);
navigate();

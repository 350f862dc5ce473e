// Two sessions, compared.

/** @param {Page} page */
export async function comparePage(page, { query }) {
  page.show("Compare", query.get("after"));
}

// One group's job as it runs.

/** @param {Page} page */
export async function groupPage(page, { id }) {
  page.show(id);
}

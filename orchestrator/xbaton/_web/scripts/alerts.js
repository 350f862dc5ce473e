// What stands above every page's content: why it may be out of date, and why an action failed.

import { fill, h, refill } from "./dom.js";
import { sentence } from "./format.js";
import { main } from "./header.js";
import { notice } from "./widgets.js";

export class Alerts {
  #stale = h(".stack");
  #failed = h(".stack");
  /** Why each request that is being retried has failed. */
  #causes = new Map();
  element = h(".stack.tight.alerts", { role: "alert", hidden: true }, this.#stale, this.#failed);

  /** Say that the page is out of date, until the cause of every `request` is set to null. */
  setStale(request, cause) {
    if (cause) this.#causes.set(request, cause);
    else this.#causes.delete(request);
    const [first] = this.#causes.values();
    const text = first && `${sentence(first)} What is shown may be out of date. Trying again…`;
    refill(this.#stale, text, () => text && notice("error", text));
    this.#reveal();
  }

  /** Show why an action failed, or with null take that away. */
  setFailure(cause) {
    const onclick = () => this.setFailure(null);
    const box = cause && notice("error", sentence(cause));
    box?.append(h("button.link.end", { onclick }, "Dismiss"));
    fill(this.#failed, box);
    this.#reveal();
  }

  #reveal() {
    this.element.hidden = !this.element.textContent;
    if (!this.element.hidden && !this.element.isConnected) main.prepend(this.element);
  }
}

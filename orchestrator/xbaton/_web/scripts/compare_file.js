// The entry point of the file that `xbaton diff --html` writes.

import { fill, h } from "./dom.js";
import { main, showHeader } from "./header.js";

const { changes, sides } = JSON.parse(document.getElementById("data").textContent);

document.title = `${sides[0].title} → ${sides[1].title} · xbaton`;
showHeader();
fill(main, h("h1", changes.headline));

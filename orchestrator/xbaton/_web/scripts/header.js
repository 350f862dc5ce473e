// The bar at the top of every page, and the switch between the light and dark themes.

import { fill, h, svg } from "./dom.js";

const THEME_KEY = "xbaton theme";
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const root = document.documentElement;

export const main = document.querySelector("main");

/** Call `use`, or return null if the browser blocks web storage, which makes every access throw. */
export function tryStorage(use) {
  try {
    return use();
  } catch {
    return null;
  }
}

export function showHeader(navigation, ...tools) {
  const stroke = (d, colour) => svg("path", { d, style: { stroke: `var(--${colour})` } });
  const size = { width: 18, height: 18, viewBox: "0 0 16 16", "aria-hidden": "true" };
  const pen = { "stroke-width": 3, "stroke-linecap": "round" };
  const strokes = [stroke("M2 3h6M2 13h6", "compute"), stroke("M2 8h12", "hot")];
  const brand = h(".brand", svg("svg", { ...size, ...pen }, strokes), "xbaton");
  const disc = svg("path", {
    d: "M8 1.5a6.5 6.5 0 1 0 .01 0M8 3a5 5 0 0 1 0 10z",
    fill: "currentColor",
    "fill-rule": "evenodd",
  });
  const label = "Switch between light and dark";
  const attributes = { title: label, "aria-label": label, onclick: switchTheme };
  const theme = h("button.quiet", attributes, svg("svg", size, disc));
  fill(document.querySelector("header"), h(".bar", brand, navigation, h(".row.end", tools, theme)));
}

function switchTheme() {
  const system = prefersDark.matches ? "dark" : "light";
  const wanted = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  root.dataset.theme = wanted === system ? "" : wanted;
  tryStorage(() => localStorage.setItem(THEME_KEY, root.dataset.theme));
  repaint();
}

function repaint() {
  for (const canvas of document.querySelectorAll("canvas"))
    canvas.dispatchEvent(new Event("repaint"));
}

root.dataset.theme = tryStorage(() => localStorage.getItem(THEME_KEY)) ?? "";
prefersDark.addEventListener("change", repaint);

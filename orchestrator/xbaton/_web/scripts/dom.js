// Builds DOM elements. Strings always become text nodes, so a name can never inject HTML.

/** Build an element from `tag.class.class`. A plain object before the children holds attributes. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  return populate(element, children);
}

export function svg(tag, ...children) {
  return populate(document.createElementNS("http://www.w3.org/2000/svg", tag), children);
}

/** Replace an element's children. Lists are flattened, and falsy values except 0 are dropped. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

const lastKeys = new WeakMap();

/** Fill an element only if `key` has changed, so that its focus and what is unfolded stay. */
export function refill(element, key, render = () => key) {
  if (lastKeys.has(element) && lastKeys.get(element) === key) return;
  lastKeys.set(element, key);
  fill(element, render());
}

function populate(element, children) {
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null)
      element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

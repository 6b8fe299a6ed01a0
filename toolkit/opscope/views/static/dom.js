// Small helpers for building elements. Strings become text nodes, so a name is never markup.

/**
 * A child that is not there is left out, so that one can be written as `condition && child`.
 * @typedef {Node | string | false | 0 | null | undefined} Child
 */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {Child[]} children
 */
export function element(tag, className = "", ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.flatMap((child) => child || []));
  return made;
}

// The parser knows the namespace, so the scripts need hold nothing that looks like an address.
const SVG_NAMESPACE = Object.assign(element("div"), { innerHTML: "<svg></svg>" }).children[0]
  .namespaceURI;

/** @type {(tag: string, attributes: Record<string, string>, ...children: Node[]) => Element} */
export function shape(tag, attributes, ...children) {
  const made = document.createElementNS(SVG_NAMESPACE, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/** @param {string} path */
export function icon(path) {
  return shape("svg", { viewBox: "0 0 16 16", "aria-hidden": "true" }, shape("path", { d: path }));
}

/** @type {<T extends HTMLElement>(control: T, name: string, key?: string) => T} */
export function labelled(control, name, key) {
  control.setAttribute("aria-label", name);
  control.title = key ? `${name} (${key})` : name;
  return control;
}

/** @typedef {(click: MouseEvent) => void} Action */

/** @type {(content: Child, name: string, action: Action, key?: string) => HTMLElement} */
export function button(content, name, action, key) {
  const made = element("button", "ox-button", content);
  made.type = "button";
  made.addEventListener("click", action);
  return labelled(made, name, key);
}

// A button that sits in text, as a link or the triangle of a fold does.
/** @type {(className: string, ...rest: Parameters<typeof button>) => HTMLElement} */
export function textButton(className, content, name, action, key) {
  return Object.assign(button(content, name, action, key), { className });
}

// What was clicked or typed in, or else the nearest element around it, that fits the selector.
/** @type {(event: Event, selector: string) => Element | null} */
export function targetOf({ target }, selector) {
  return target instanceof Element ? target.closest(selector) : null;
}

// The element inside `root` that has the focus, if any. The document is the wrong one to ask:
// of a widget in a shadow root, as in marimo, it sees only the element that hosts that root.
/** @param {Element} root */
export function focusedIn(root) {
  /** @type {Node & Partial<DocumentOrShadowRoot>} */
  const tree = root.getRootNode();
  const focused = tree.activeElement ?? null;
  return root.contains(focused) ? focused : null;
}

// Scroll one pane so that it shows the target. scrollIntoView would move the notebook too.
/** @type {(pane: Element, target: Element, margin?: number) => void} */
export function reveal(pane, target, margin = 36) {
  const frame = pane.getBoundingClientRect();
  const box = target.getBoundingClientRect();
  const top = box.top - frame.top;
  const left = box.left - frame.left;
  if (top < margin || top + box.height > pane.clientHeight - margin) {
    pane.scrollTop += top - Math.max(0, pane.clientHeight - box.height) / 2;
  }
  if (left < 2 * margin || left + box.width > pane.clientWidth - 2 * margin) {
    pane.scrollLeft += left - Math.max(0, pane.clientWidth - box.width) / 2;
  }
}

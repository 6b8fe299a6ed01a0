// A pane is one part of the stepper. It is built once, and then shows each step.

/** @import { State } from "./state.js" */
import { element } from "./dom.js";

/**
 * @typedef {object} Pane
 * @property {HTMLElement} root
 * @property {(state: State) => void} [show] A pane that looks the same at every step has none.
 */

// Several panes as one.
/** @type {(className: string, panes: Pane[]) => Required<Pane>} */
export function together(className, panes) {
  /** @param {State} state */
  function show(state) {
    for (const pane of panes) pane.show?.(state);
  }
  return { root: element("div", className, ...panes.map((pane) => pane.root)), show };
}

// A titled area that scrolls on its own. Tools may join the title in the `bar`.
/** @param {string} className */
export function framed(className) {
  const heading = element("div", "ox-heading");
  const bar = element("div", "ox-bar", heading);
  const body = element("div", "ox-scroll");
  return { heading, bar, body, root: element("section", `ox-frame ${className}`, bar, body) };
}

// The pane that shows the user's Python, with the current line lit. A fused kernel has several.

/** @import { LineAddress, TraceEvent } from "#trace" */
/** @import { App } from "./app.js" */
/** @import { Pane } from "./panes.js" */
/** @import { State } from "./state.js" */
import { element, reveal } from "./dom.js";
import { clickedName, valueLink } from "./links.js";
import { settled } from "./moves.js";
import { framed } from "./panes.js";

const WORDS = /(#.*|"[^"]*"|'[^']*'|\.?[\p{L}_][\p{L}\p{N}_.]*)/u;
const KEYWORDS = /^(def|return|if|elif|else|while|for|in|break|continue|with|and|or|not|lambda)$/;
const SOURCE_ROWS = 12;

/** @type {(event: TraceEvent | null) => LineAddress[]} */
function linesOf(event) {
  return [...(event?.inside ?? []), ...(event?.source ? [event.source] : [])];
}

/** @type {(app: App) => Pane} */
export function sourcePane(app) {
  const { excerpts, events } = app.data;
  const { root, heading, body } = framed("ox-source");
  // As tall as the excerpt with the most steps, so that the panes hold still while stepping.
  const uses = excerpts.map(() => 0);
  for (const { source } of events) if (source) uses[source[0]]++;
  const rows = Math.max(5, excerpts[uses.indexOf(Math.max(...uses))]?.lines.length ?? 0);
  body.style.setProperty("--rows", String(Math.min(rows, SOURCE_ROWS)));
  /** @type {Map<number, HTMLElement[]>} The rows of each excerpt on show. */
  let shown = new Map();

  // Of `w.grad.sum`, the longest start that the trace knows is the link.
  /** @type {(text: string) => (Element | string)[]} */
  function word(text) {
    if (text.startsWith("#")) return [element("span", "ox-faint", text)];
    if (KEYWORDS.test(text)) return [element("b", "", text)];
    let name = text;
    while (!app.knows(name) && name.lastIndexOf(".") > 0) name = name.replace(/\.[^.]*$/, "");
    return [valueLink(app, name, name), text.slice(name.length)];
  }

  /** @type {(index: number, number: number, text: string) => HTMLElement} */
  function row(index, number, text) {
    const code = element("span", "", ...text.trimStart().split(WORDS).flatMap(word));
    // As padding, so that a line that wraps stays indented.
    const spaces = text.slice(0, text.length - text.trimStart().length);
    const indent = spaces.replaceAll("\t", "    ").length;
    code.style.paddingLeft = `${indent + 2}ch`;
    const made = element("div", "ox-line", element("span", "ox-number", String(number)), code);
    made.addEventListener("click", (click) => {
      if (clickedName(click) !== null) return;
      /** @param {TraceEvent} event */
      const isHere = (event) => linesOf(event).some((at) => at[0] === index && at[1] === number);
      const later = events.findIndex((event, step) => step > app.step() && isHere(event));
      const step = later < 0 ? events.findIndex(isHere) : later;
      if (step >= 0) app.go(settled(app, step));
    });
    return made;
  }

  // A kernel's ops may come from several functions. Those are then shown one below another.
  /** @param {number[]} indexes */
  function showExcerpts(indexes) {
    if (String(indexes) === String([...shown.keys()])) return;
    /** @param {number} index */
    const rowsOf = (index) =>
      excerpts[index].lines.map((text, n) => row(index, excerpts[index].first + n, text));
    shown = new Map(indexes.map((index) => [index, rowsOf(index)]));
    body.replaceChildren(
      ...[...shown.values()].map((rows) => element("div", "ox-excerpt", ...rows)),
    );
    const titles = indexes.map((index) => excerpts[index].title).filter(Boolean);
    heading.textContent = titles.length ? `Python: ${titles.join(", ")}` : "Python";
  }

  /** @param {State} state */
  function show({ event, source }) {
    root.hidden = !excerpts.length || app.hidden().has("source");
    if (root.hidden) return;
    // The ops of a loaded program have no line. The line that called it then stays marked.
    const own = linesOf(event);
    const lines = own.length || !source ? own : [source];
    showExcerpts(lines.length ? [...new Set(lines.map(([index]) => index))] : [0]);
    for (const lit of body.querySelectorAll(".ox-here, .ox-lately")) {
      lit.classList.remove("ox-here", "ox-lately");
    }
    const marked = lines.map(
      ([index, number]) => shown.get(index)?.[number - excerpts[index].first],
    );
    for (const each of marked) each?.classList.add(own.length ? "ox-here" : "ox-lately");
    if (marked[0]) reveal(body, marked[0], 4);
  }
  return { root, show };
}

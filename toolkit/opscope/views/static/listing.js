// A program as text, where each block and each run of repeated ops folds.

/** @import { Fold, Program } from "#trace" */
/** @import { App } from "./app.js" */
/** @import { Child } from "./dom.js" */
/** @import { Figure } from "./program.js" */
import { element, textButton } from "./dom.js";
import { withLinks } from "./links.js";
import { grouped } from "./words.js";

const PAGE_ROWS = 50;
const LONG_NAME = 32;
const SHORT_NAME = 22;
const STATEMENT_AND_TYPES = /^(.*?)( : [^"{]*?)?( \{)?$/s;

/** @type {(app: App, program: Program) => Figure} */
export function listingOf(app, program) {
  const notes = `${program.svg ? "" : "This is too large for a full graph. "}${program.footnote}`;
  const root = element("div", "ox-listing", notes && element("div", "ox-note", notes));
  /** @type {Map<number, HTMLElement>} */
  const rows = new Map();
  /** @type {Map<number | null, Fold[]>} The folds that start at each op. */
  const starting = new Map();
  for (const fold of program.folds) {
    starting.set(fold.first, [...(starting.get(fold.first) ?? []), fold]);
  }

  // The folds that are still being filled, outermost first.
  /** @type {{ last: number, indent: number, body: HTMLElement }[]} */
  const open = [];
  const inside = () => open.at(-1)?.body ?? root;
  for (const [op, text] of program.lines) {
    const indent = text.length - text.trimStart().length;
    // A closing brace belongs to the fold of its own block, and ends those inside that.
    /** @param {(typeof open)[number]} each */
    const hasEnded = (each) => (op === null ? each.indent > indent : each.last < op);
    while (open.length && hasEnded(open[open.length - 1])) open.pop();
    const [, statement, types, brace] = text.trimStart().match(STATEMENT_AND_TYPES) ?? [];
    const typed = element("span", "ox-faint", types);
    const row = listingRow(indent, ...withShortOperands(withLinks(app, statement)), typed, brace);
    if (op !== null) {
      const { reader, parent } = program.ops[op];
      rows.set(op, row);
      row.dataset.id = `op${op}`;
      row.classList.toggle("ox-weight", program.tucked && reader !== null && !parent);
    }
    for (const fold of starting.get(op) ?? []) {
      const head = fold.repeats ? listingRow(indent, element("i", "ox-faint", fold.title)) : row;
      const body = element("div", "ox-folding");
      head.prepend(foldToggle(fold, body));
      addRow(inside(), head);
      inside().append(body);
      open.push({ last: fold.last, indent, body });
    }
    if (!row.parentElement) addRow(inside(), row);
  }

  const inBlocks = [...rows].filter(([op]) => program.ops[op].parent);
  /** @type {HTMLElement | undefined} */
  let lit;
  /** @type {Figure["mark"]} */
  function mark(current, skipped) {
    lit?.classList.remove("ox-current");
    lit = current === null ? undefined : rows.get(current);
    lit?.classList.add("ox-current");
    for (const [op, row] of inBlocks) row.classList.toggle("ox-skipped", skipped(op));
  }

  /** @type {Figure["annotate"]} */
  function annotate(branches, trips) {
    for (const { first: op } of program.folds) {
      const [row, trip] = [rows.get(op), trips.get(op)];
      let note = trip === undefined ? "" : `trip ${grouped(trip)}`;
      if (branches.has(op)) note = `${branches.get(op) ? "else" : "then"} taken`;
      if (row && row.dataset.note !== note) row.dataset.note = note;
    }
  }
  return { root, mark, annotate, find: (op) => rows.get(op) };
}

// Rows are kept in pages, and the browser lays out only the pages that are in sight.
/** @type {(holder: HTMLElement, row: HTMLElement) => void} */
function addRow(holder, row) {
  const last = holder.lastElementChild;
  const hasRoom = last?.matches(".ox-page") && last.childElementCount < PAGE_ROWS;
  const page = last && hasRoom ? last : holder.appendChild(element("div", "ox-page"));
  page.append(row);
  if (page.childElementCount === PAGE_ROWS) page.classList.add("ox-full");
}

// An imported value may be named by a long path. It is spelled out only where it is made.
/** @param {(Element | string)[]} parts */
function withShortOperands(parts) {
  const call = parts.findIndex((part) => typeof part === "string" && part.includes("("));
  for (const link of parts.slice(call).filter((part) => part instanceof HTMLElement)) {
    const name = link.dataset.value ?? "";
    if (name.length <= LONG_NAME) continue;
    link.title = link.textContent;
    link.textContent = `%...${name.slice(-SHORT_NAME)}`;
  }
  return parts;
}

/** @type {(indent: number, ...children: Child[]) => HTMLElement} */
function listingRow(indent, ...children) {
  const row = element("div", "ox-row", ...children);
  row.style.setProperty("--indent", `${indent}ch`);
  return row;
}

// A folded part still shows the current op and the op that was found.
/** @type {(fold: Fold, body: Element) => HTMLElement} */
function foldToggle(fold, body) {
  const toggle = textButton("ox-fold", "", `Fold ${fold.title}`, (click) => {
    click.stopPropagation();
    toggle.setAttribute("aria-expanded", String(!body.classList.toggle("ox-folded")));
  });
  toggle.setAttribute("aria-expanded", "true");
  return toggle;
}

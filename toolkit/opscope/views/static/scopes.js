// The tree of scopes just after this step.

/** @import { Content } from "#trace" */
/** @import { App } from "./app.js" */
/** @import { State, Variables } from "./state.js" */
/** @import { Table } from "./tables.js" */
import { element, textButton } from "./dom.js";
import { valueLink } from "./links.js";
import { pieceTable } from "./pieces.js";
import { holdersOf } from "./state.js";
import { counted, grouped } from "./words.js";

/** @typedef {ReturnType<typeof holdersOf>} Holders */
/** @typedef {"made" | "overwritten" | "freed" | "moved" | "hollowed" | ""} Fate In this step. */

const NAMES_LENGTH = 22;
const GROUP = "fused: body";
const MOST_ROWS = 80;
const MOST_FIXED_ROWS = 4;

/** @type {(app: App) => Table} */
export function scopeTree(app) {
  const { scopes, events } = app.data;
  // Weights and constants never change. A long list of them starts folded.
  /** @type {Set<string>[]} */
  const changing = scopes.map(() => new Set());
  for (const { changes } of events) for (const [scope, name] of changes) changing[scope].add(name);
  /** @type {Set<string>} The folds that the user has opened. */
  const unfolded = new Set();

  /** @type {(index: number, state: State, holders: Holders) => HTMLElement} */
  function scopeBox(index, state, holders) {
    const box = element("div", "ox-scope", element("div", "ox-scope-name", scopes[index].name));
    const before = state.before[index];
    const variables = [...state.variables[index]];
    /** @param {[string, Content | null]} variable */
    const isFixed = ([name, content]) => content && !changing[index].has(name);
    const fixed = variables.filter(isFixed).length;
    const folded = fixed > MOST_FIXED_ROWS && !unfolded.has(`fixed ${index}`);
    if (fixed > MOST_FIXED_ROWS)
      box.append(foldButton(`fixed ${index}`, `${grouped(fixed)} variables that never change`));
    const empty = [];
    // Drawing thousands of rows would slow each step. Those that one asked to see are never cut.
    const [rest, isWhole] = [`rest ${index}`, unfolded.has(`rest ${index}`)];
    let [listed, further] = [0, 0];
    for (const [name, content] of variables.filter((each) => !(folded && isFixed(each)))) {
      const old = before.get(name);
      const isFurther = content && !isFixed([name, content]) && ++listed > MOST_ROWS;
      if (isFurther) further++;
      if (isFurther && !isWhole && !before.has(name)) continue;
      if (content) {
        const change = isOverwritten(state, index, name)
          ? "overwritten"
          : changeOf(name, content, before);
        box.append(variableRow(app, name, content, change, sharers(holders, index, name, content)));
      } else if (old) {
        // A share hands the content to another variable, so nothing is released.
        const change = state.event?.kind === "share" ? "moved" : "freed";
        box.append(variableRow(app, name, old, change, []));
      } else {
        empty.push(name);
      }
    }
    if (further) box.append(foldButton(rest, `${grouped(further)} more that are filled`));
    if (empty.length) box.append(element("div", "ox-empty", `empty: ${someNames(empty)}`));
    return box;
  }

  /** @type {(fold: string, name: string) => HTMLElement} */
  function foldButton(fold, name) {
    const made = textButton("ox-fold", name, name, () => {
      if (!unfolded.delete(fold)) unfolded.add(fold);
      app.refresh();
    });
    made.setAttribute("aria-expanded", String(unfolded.has(fold)));
    return made;
  }

  return (state) => {
    const holders = holdersOf(state);
    const boxes = scopes.map((_, index) => scopeBox(index, state, holders));
    // Each fused group has a scope, which stays empty unless its ops are running one by one.
    const idle = scopes.map(() => 0);
    scopes.forEach(({ name, parent }, index) => {
      if (parent === null) return;
      if (name === GROUP && !boxes[index].querySelector(".ox-variable, .ox-fold")) idle[parent]++;
      else boxes[parent].append(boxes[index]);
    });
    idle.forEach((number, index) => {
      const note = `and ${counted(number, "fused group")}, with nothing in scope`;
      if (number) boxes[index].append(element("div", "ox-empty", note));
    });
    return boxes[0];
  };
}

// The names of the other variables that hold this one's buffer.
/** @type {(holders: Holders, scope: number, name: string, content: Content) => string[]} */
function sharers(holders, scope, name, content) {
  return (holders.get(content.buffer) ?? [])
    .filter((holder) => holder.scope !== scope || holder.name !== name)
    .map((holder) => holder.name);
}

/** @type {(state: State, scope: number, name: string) => boolean} */
function isOverwritten({ event }, scope, name) {
  return (event?.changes ?? []).some(
    ([where, changed, , overwritten]) => overwritten && where === scope && changed === name,
  );
}

// An event may look at a variable again and find it as it was.
/** @type {(name: string, content: Content, before: Variables) => Fate} */
function changeOf(name, content, before) {
  if (!before.has(name)) return "";
  if (!content.hollow) {
    const same = content.buffer && JSON.stringify(content) === JSON.stringify(before.get(name));
    return same ? "" : "made";
  }
  return before.get(name)?.hollow ? "" : "hollowed";
}

// `others` are the variables that share its buffer.
/** @type {(app: App, name: string, content: Content, change: Fate, others: string[]) => Node} */
function variableRow(app, name, content, change, others) {
  const pieces = pieceTable(app.data.tensors[content.tensor]);
  const preview = !pieces && element("span", "ox-preview", content.preview);
  const isShort = content.type.endsWith("[]") || !content.place;
  const note = change && element("span", "ox-change", change === "hollowed" ? "freed" : change);
  const head = element(
    "div",
    "",
    element("b", "ox-name", valueLink(app, name, `%${name}`)),
    content.alias &&
      element("span", "ox-alias", "holds ", valueLink(app, content.alias, `%${content.alias}`)),
    element("span", "ox-type", content.type),
    isShort && preview,
    element("span", "ox-place", content.place),
    note,
  );
  if (!content.hollow) head.dataset.tensor = String(content.tensor);
  const tail = element(
    "div",
    "",
    !isShort && preview,
    others.length && element("span", "ox-shares", `shares a buffer with ${someNames(others)}`),
  );
  return element("div", change ? `ox-variable ox-${change}` : "ox-variable", head, pieces, tail);
}

// As many names as fit in about a line, and always the first.
/** @param {string[]} names */
function someNames(names) {
  let length = 0;
  const over = names.findIndex((name) => {
    length += name.length + "%, ".length;
    return length > NAMES_LENGTH;
  });
  const shown = over < 0 ? names : names.slice(0, Math.max(1, over));
  const more = names.length - shown.length;
  return shown.map((name) => `%${name}`).join(", ") + (more ? ` and ${grouped(more)} more` : "");
}

// Where the time, the memory and the copies go. Each table stands in for the tree of scopes.

/** @import { Content, CostTable, KindCost, TraceEvent } from "#trace" */
/** @import { App } from "./app.js" */
/** @import { Child } from "./dom.js" */
/** @import { Holder, State } from "./state.js" */
/** @import { Table } from "./tables.js" */
import { element, textButton } from "./dom.js";
import { valueLink } from "./links.js";
import { holdersOf } from "./state.js";
import { counted, duration, grouped } from "./words.js";

const INLINE_NAME = 14;
const MOST_KINDS = 6;
const MOST_BUFFERS = 40;

/** @param {number[]} numbers */
function sum(numbers) {
  return numbers.reduce((total, number) => total + number, 0);
}

// A row whose background is a bar. `words` are on the left, and `amount` is on the right.
/** @type {(tag: "button" | "div", share: number, words: Child[], amount: string) => HTMLElement} */
function barRow(tag, share, words, amount) {
  const [left, right] = [element("span", "", ...words), element("span", "ox-amount", amount)];
  const row = element(tag, "ox-cost", left, right);
  row.style.setProperty("--share", `${(100 * share).toFixed(1)}%`);
  return row;
}

/** @param {string} text */
function faint(text) {
  return element("span", "", " ", element("span", "ox-faint", text));
}

/**
 * A click on a row goes to its costliest call.
 * @param {App} app
 * @param {CostTable} rows Those of `profile`, by kind and by op.
 * @param {"seconds" | "nbytes"} measure
 * @param {(amount: number) => string} spell
 * @param {string} nothing What to say if there are no rows.
 * @returns {Table}
 */
function costTable(app, { kinds, ops }, measure, spell, nothing) {
  const whole = sum(kinds.map((row) => row[measure]));
  const hasPlaces = new Set(kinds.map(({ place }) => place)).size > 1;

  /** @type {(row: KindCost, ...details: Child[]) => HTMLElement} */
  function line(row, ...details) {
    const share = row[measure] / (whole || 1);
    const amount = `${spell(row[measure])} ${`${Math.round(100 * share)}%`.padStart(4)}`;
    const made = barRow("button", share, [element("b", "", row.op), ...details], amount);
    made.title = `Go to step ${row.step}`;
    made.addEventListener("click", () => app.go(row.step));
    return made;
  }
  /** @param {KindCost} row */
  const where = ({ op, place }) => ` ${op === "copy: move" ? "to" : "on"} ${place}`;
  /** @param {KindCost} row */
  const calls = (row) => faint(counted(row.calls, "call") + (hasPlaces ? where(row) : ""));
  const byKind = kinds.map((row) => line(row, calls(row)));
  const byOp = ops.map((row) => {
    const isLong = row.subject.length > INLINE_NAME;
    const details = [faint(row.type), row.calls > 1 && calls(row)];
    const made = line(row, !isLong && ` ${row.subject}`, ...details);
    if (isLong) made.append(element("span", "ox-across", row.subject));
    return made;
  });
  const cheap = byKind.splice(MOST_KINDS);
  const summary = element("summary", "ox-empty", counted(cheap.length, "more kind"));
  const parts = [
    element("div", "ox-cost-title", `By kind: ${spell(whole)} in all`),
    ...byKind,
    cheap.length && element("details", "", summary, ...cheap),
    element("div", "ox-cost-title", "The costliest, one by one"),
    ...byOp,
  ];
  const notes = [...(kinds.length ? [] : [nothing]), ...app.data.costs.notes];
  const asides = notes.map((note) => element("div", "ox-empty", note));
  const root = element("div", "ox-costs", ...(kinds.length ? parts : []), ...asides);

  return (state) => {
    for (const [n, { step }] of ops.entries()) {
      byOp[n].classList.toggle("ox-now", step === state.step);
    }
    return root;
  };
}

/** @type {(app: App) => Table} */
export function timeTable(app) {
  return costTable(app, app.data.costs.time, "seconds", duration, "No kernel ran.");
}

/** @type {(app: App) => Table} */
export function copyTable(app) {
  /** @param {number} bytes */
  const spell = (bytes) => counted(bytes, "byte");
  return costTable(app, app.data.costs.copies, "nbytes", spell, "Nothing was copied.");
}

/** @typedef {{ holders: Holder[], content: Content }} Buffer */

// The buffers that count as live just after this step, largest first.
/** @type {(app: App) => Table} */
export function memoryTable(app) {
  const peak = app.data.events.at(app.data.peakStep) ?? null;
  /** @param {TraceEvent | null} event */
  const liveAt = (event) => sum((event?.live ?? []).map(([, bytes]) => bytes));

  /** @type {(buffer: Buffer, live: number) => HTMLElement} */
  function bufferRow({ holders, content }, live) {
    const names = holders.flatMap(({ name }, n) => [
      n ? ", " : "",
      valueLink(app, name, `%${name}`),
    ]);
    const size = counted(content.bytes, "byte");
    const place = app.data.peaks.length > 1 && faint(`on ${content.place}`);
    const row = barRow("div", content.bytes / live, [faint(content.type), place], size);
    row.prepend(element("b", "ox-across", ...names));
    return row;
  }

  return (state) => {
    const live = liveAt(state.event);
    const buffers = liveBuffers(state).slice(0, MOST_BUFFERS);
    const rows = buffers.map((buffer) => bufferRow(buffer, live));
    const rest = live - sum(buffers.map(({ content }) => content.bytes));
    if (rest > 0) {
      const who = "in smaller buffers, stacks, tensor arrays or Tensors";
      rows.push(barRow("div", rest / live, [who], counted(rest, "byte")));
    }
    const most = `most: ${grouped(liveAt(peak))}, at step ${app.data.peakStep}`;
    const goToPeak = () => app.go(app.data.peakStep);
    const toPeak = textButton("ox-link", most, "Go to the peak of memory", goToPeak, "m");
    const title = element("div", "ox-cost-title", `Alive now: ${counted(live, "byte")}`, toPeak);
    const { weightBytes } = app.data;
    const weights = `Not counted: ${counted(weightBytes, "byte")} of weights and constants.`;
    const note = weightBytes && element("div", "ox-empty", weights);
    return element("div", "ox-costs", title, ...rows, note);
  };
}

/** @type {(state: State) => Buffer[]} */
function liveBuffers(state) {
  const buffers = [...holdersOf(state).values()].map((holders) => {
    const contents = holders.map(({ content }) => content);
    return { holders, content: contents.reduce((a, b) => (b.bytes > a.bytes ? b : a)) };
  });
  const counting = buffers.filter(({ content }) => content.bytes);
  return counting.sort((a, b) => b.content.bytes - a.content.bytes);
}

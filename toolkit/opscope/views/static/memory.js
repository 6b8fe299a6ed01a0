// What is alive at a step. The table stands in for the tree of scopes.

/** @import { Content, TraceEvent } from "#trace" */
/** @import { App } from "./app.js" */
/** @import { Holder, State } from "./state.js" */
/** @import { Table } from "./tables.js" */
import { barRow, faint, sum } from "./bars.js";
import { element, textButton } from "./dom.js";
import { valueLink } from "./links.js";
import { holdersOf } from "./state.js";
import { counted, grouped } from "./words.js";

const MOST_BUFFERS = 40;
// recording/memory.py counts by this rule.
const RULE =
  "A buffer that the run made counts once, until its memory is really gone. " +
  "A feed, by its own size, and a fetched result count only while a scope holds them. " +
  "Nothing else that was there before the run counts, nor does the cached copy of a weight.";

/** @typedef {{ holders: Holder[], content: Content }} Buffer */

// The buffers that count as live just after this step, largest first.
/** @type {(app: App) => Table} */
export function memoryTable(app) {
  const peak = app.data.events.at(app.data.peakStep) ?? null;
  /** @param {TraceEvent | null} event */
  const liveAt = (event) => sum((event?.live ?? []).map(([, bytes]) => bytes));

  /** @param {Content} content */
  const where = ({ place, tensor }) => (app.data.tensors[tensor].pieces ? place : `on ${place}`);

  /** @type {(buffer: Buffer, live: number) => HTMLElement} */
  function bufferRow({ holders, content }, live) {
    const names = [...new Set(holders.map((x) => x.content.alias || x.name))].flatMap((name, n) => [
      n ? ", " : "",
      valueLink(app, name, `%${name}`),
    ]);
    const size = counted(content.bytes, "byte");
    const place = app.data.peaks.length > 1 && faint(where(content));
    const row = barRow("div", content.bytes / live, [faint(content.type), place], size);
    row.prepend(element("b", "ox-across", ...names));
    return row;
  }

  return (state) => {
    const live = liveAt(state.event);
    const buffers = liveBuffers(app, state).slice(0, MOST_BUFFERS);
    const rows = buffers.map((buffer) => bufferRow(buffer, live));
    const rest = live - sum(buffers.map(({ content }) => content.bytes));
    if (rest > 0) {
      const who = "in smaller buffers, or in a stack, a tensor array, a cache or a Tensor";
      rows.push(barRow("div", rest / live, [who], counted(rest, "byte")));
    }
    const most = `most: ${grouped(liveAt(peak))}, at step ${app.data.peakStep}`;
    const goToPeak = () => app.go(app.data.peakStep);
    const toPeak = textButton("ox-link", most, "Go to the peak of memory", goToPeak, "m");
    const title = element("div", "ox-cost-title", `Alive now: ${counted(live, "byte")}`, toPeak);
    const apart = app.data.uncounted.map(([what, bytes]) => `${counted(bytes, "byte")} of ${what}`);
    const note = apart.length && element("div", "ox-empty", `Not counted: ${apart.join("; ")}.`);
    return element("div", "ox-costs", title, ...rows, note, element("div", "ox-empty", RULE));
  };
}

/** @type {(app: App, state: State) => Buffer[]} */
function liveBuffers({ data }, state) {
  const all = holdersOf(state);
  for (const [name, content, from, to] of data.eagerValues) {
    if (state.step < from || to <= state.step) continue;
    all.set(content.buffer, [...(all.get(content.buffer) ?? []), { scope: -1, name, content }]);
  }
  const buffers = [...all.values()].map((holders) => {
    const contents = holders.map(({ content }) => content);
    return { holders, content: contents.reduce((a, b) => (b.bytes > a.bytes ? b : a)) };
  });
  const counting = buffers.filter(({ content }) => content.bytes);
  return counting.sort((a, b) => b.content.bytes - a.content.bytes);
}

// The spans of a timeline: which step has which, and what to say of one.

/** @import { SpanKind, Timeline, Trace } from "#trace" */
import { counted, interval } from "./words.js";

/**
 * @typedef {object} Span
 * @property {number} lane
 * @property {SpanKind} kind
 * @property {string} name
 * @property {string[]} shorter Other names, for where that has no room.
 * @property {string} value What a kernel or a copy made, or nothing.
 * @property {number} start
 * @property {number} length
 * @property {number} end
 * @property {number | null} step
 * @property {[number, number] | null} after
 */

/** @typedef {Omit<Timeline, "spans"> & { spans: Span[], byStep: Map<number, Span[]> }} Clock */

/** @type {Record<SpanKind, string>} */
export const MEANINGS = {
  kernel: "kernel",
  copy: "copy",
  collective: "collective",
  launch: "launch",
  wait: "the host waits",
  event: "a stream waits",
  elided: "trips left out",
};

/** @type {Record<string, SpanKind>} The kinds of event that make a value, and their spans. */
const WORK = { kernel: "kernel", transform: "copy", collective: "collective" };

/** @type {(data: Trace) => Clock[]} */
export function clocksOf({ timelines, events }) {
  return timelines.map((timeline) => {
    /** @type {Clock["byStep"]} */
    const byStep = new Map();
    const abbreviations = new Map(timeline.abbreviations);
    const spans = timeline.spans.map(([lane, kind, name, start, length, step, after]) => {
      const event = step === null ? null : events[step];
      const hasValue = event?.value && !after && event.kind in WORK;
      const value = hasValue ? `%${event.value}` : "";
      const [shorter, end] = [abbreviations.get(name) ?? [], start + length];
      const span = { lane, kind, name, shorter, value, start, length, end, step, after };
      if (step !== null) byStep.set(step, [...(byStep.get(step) ?? []), span]);
      return span;
    });
    return { ...timeline, spans, byStep };
  });
}

/** @type {(clock: Clock, span: Span) => string} */
export function described({ clock, lanes }, span) {
  const { kind, name, value, after, start, length, step } = span;
  const work = `${kind === "launch" ? "launch of " : ""}${name} ${value}`.trim();
  const what = after ? `wait for ${lanes[after[0]]}` : work;
  const when = `from ${interval(start)}, for ${interval(length)} (${clock})`;
  // A merged timeline also has the other ranks, whose steps are in their own steppers.
  const isUntold = step === null && !lanes[span.lane].startsWith("rank ");
  return `${lanes[span.lane]}: ${what}, ${when}${isUntold ? ". No step tells of it." : ""}`;
}

// What the reason pane adds: the stream that a step's work ran on, or how long it was held up.
/** @type {(clocks: Clock[], step: number, kind: string) => string} */
export function onStreams(clocks, step, kind) {
  const wanted = kind === "event" ? kind : WORK[kind];
  const sentences = clocks.flatMap(({ clock, lanes, byStep }) => {
    // A cast is a transform that a kernel does.
    const isWanted = (/** @type {Span} */ span) =>
      span.kind === wanted || (wanted === "copy" && span.kind === "kernel");
    const spans = (byStep.get(step) ?? []).filter(isWanted);
    /** @type {Map<string, string[]>} The devices of a mesh often do the same at the same time. */
    const byTime = new Map();
    for (const { lane, start, length } of spans.filter((x) => lanes[x.lane].includes(":"))) {
      const time = `${interval(length)} of ${clock} time, from ${interval(start)}`;
      const key = kind === "event" && !length ? "" : time;
      byTime.set(key, [...(byTime.get(key) ?? []), lanes[lane]]);
    }
    return [...byTime].map(([time, [first, ...others]]) => {
      const more = others.length ? ` and ${counted(others.length, "other lane")}` : "";
      if (kind !== "event") return `On ${first}${more} for ${time}. `;
      return time ? `That holds it up for ${time}. ` : `In ${clock} time it need not stop. `;
    });
  });
  return sentences.join("");
}

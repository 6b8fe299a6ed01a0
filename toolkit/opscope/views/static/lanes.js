// Draw the part of a timeline that is in view: the axis, the spans and the arrows.

/** @import { Clock, Span } from "./spans.js" */
import { shape } from "./dom.js";
import { unitOf } from "./words.js";

export const AXIS = 18;
export const LANE = 24;
const BAR = 17;
// Narrower spans are added up, or a stream of tiny kernels would look busy all the time.
const COLUMN = 2;
const CHARACTER = 6.7;
const TICK_PIXELS = 90;
const PIXELS_FOR_AN_ARROW = 15;

/** @typedef {{ start: number, end: number, width: number }} View Seconds, and pixels. */

// What lies far outside is cut off, since a browser cannot draw a box of any size.
/** @type {(view: View, moment: number) => number} */
export function xOf({ start, end, width }, moment) {
  return Math.max(-4, Math.min((width * (moment - start)) / (end - start), width + 4));
}

/** @param {number} lane */
function topOf(lane) {
  return AXIS + LANE * lane + (LANE - BAR) / 2;
}

/** @type {(className: string, x: number, y: number, width: number, height: number) => Element} */
function box(className, x, y, width, height) {
  return shape("path", { class: className, d: `M${x} ${y}h${width}v${height}H${x}z` });
}

/** @type {(className: string, x: number, y: number, words: string) => Element} */
function label(className, x, y, words) {
  return shape("text", { class: className, x: `${x}`, y: `${y}` }, new Text(words));
}

/** @type {(clock: Clock, view: View) => { parts: Element[], remarks: string[] }} */
export function drawing(clock, view) {
  const spans = clock.spans.filter(({ start, end }) => end >= view.start && start <= view.end);
  const parts = axis(view, AXIS + LANE * clock.lanes.length);
  /** @type {Span[]} */
  const narrow = [];
  for (const span of spans) {
    const [left, right] = [xOf(view, span.start), xOf(view, span.end)];
    if (right - left >= COLUMN) parts.push(...bar(span, left, right));
    else if (!span.after) narrow.push(span);
  }
  const waits = spans.filter(({ after, end }) => after && end <= view.end * (1 + 1e-8));
  const hasRoom = waits.length <= view.width / PIXELS_FOR_AN_ARROW;
  const remarks = [
    narrow.length ? "low bars: spans too short to draw, by their share of the time" : "",
    hasRoom ? "" : "zoom in for the arrows",
  ];
  parts.push(...columns(narrow, view), ...(hasRoom ? waits.flatMap((x) => arrow(x, view)) : []));
  return { parts, remarks: remarks.filter(Boolean) };
}

/** @type {(view: View, height: number) => Element[]} */
function axis(view, height) {
  const least = ((view.end - view.start) * TICK_PIXELS) / view.width;
  const power = 10 ** Math.floor(Math.log10(least));
  const gap = power * ([1, 2, 5].find((factor) => power * factor >= least) ?? 10);
  const [unit, size] = unitOf(view.end);
  const parts = [];
  for (let tick = Math.ceil(view.start / gap); tick * gap <= view.end; tick++) {
    const x = xOf(view, tick * gap);
    const words = `${Number(((tick * gap) / size).toPrecision(10))} ${unit}`;
    parts.push(shape("path", { class: "ox-gridline", d: `M${x} 2V${height}` }));
    if (x + CHARACTER * words.length < view.width) parts.push(label("ox-tick", x + 3, 12, words));
  }
  return parts;
}

/** @type {(span: Span, left: number, right: number) => Element[]} */
function bar({ lane, kind, name, shorter, value, after }, left, right) {
  const made = box(`ox-span ox-span-${kind}`, left, topOf(lane), right - left, BAR);
  const x = Math.max(left, 0) + 3;
  const full = kind === "launch" ? `launch ${name}` : `${name} ${value}`.trim();
  const choices = after ? [] : [full, name, ...shorter];
  const words = choices.find((each) => x + CHARACTER * each.length < right - 1);
  return words ? [made, label("ox-span-name", x, topOf(lane) + 12.5, words)] : [made];
}

// One path for each lane and kind, however many thousands of spans it stands for.
/** @type {(spans: Span[], view: View) => Element[]} */
function columns(spans, view) {
  /** @type {Map<string, { span: Span, shares: Map<number, number> }>} */
  const rows = new Map();
  for (const span of spans) {
    const row = rows.get(`${span.lane} ${span.kind}`) ?? { span, shares: new Map() };
    rows.set(`${span.lane} ${span.kind}`, row);
    const [first, last] = [span.start, span.end].map((moment) => xOf(view, moment) / COLUMN);
    for (let column = Math.floor(first); column <= last; column++) {
      const share = Math.min(last, column + 1) - Math.max(first, column);
      row.shares.set(column, share + (row.shares.get(column) ?? 0));
    }
  }
  return [...rows.values()].map(({ span, shares }) => {
    const bars = [...shares].map(([column, share]) => {
      const height = Math.max(4, Math.min(share, 1) * BAR);
      return `M${column * COLUMN} ${topOf(span.lane) + BAR}v${-height}h${COLUMN}v${height}z`;
    });
    return shape("path", { class: `ox-columns ox-span-${span.kind}`, d: bars.join("") });
  });
}

// From the moment that was awaited, to the end of the wait.
/** @type {(span: Span, view: View, className?: string) => Element[]} */
function arrow({ lane, end, length, after }, view, className = length ? "" : "ox-passed") {
  if (!after) return [];
  const down = Math.sign(lane - after[0]);
  // One that has far to go runs between the lanes, where it crosses no name.
  const aside = length ? 0 : (down * (BAR + 3)) / 2;
  const [x0, y0] = [xOf(view, after[1]), topOf(after[0]) + BAR / 2 + aside];
  const [x1, y1] = [xOf(view, end), topOf(lane) + (down > 0 ? 0 : BAR)];
  const line = `M${x0} ${y0}C${x1} ${y0} ${x1} ${y0} ${x1} ${y1}`;
  const head = `m-3 ${-5 * down}l3 ${5 * down}l3 ${-5 * down}`;
  return [shape("path", { class: `ox-await ${className}`, d: line + head })];
}

// Frames around some spans. Each is wide enough to see, however short its span is.
/** @type {(spans: Span[], view: View, className: string) => Element[]} */
export function frames(spans, view, className) {
  const shown = spans.filter(({ start, end }) => end >= view.start && start <= view.end);
  return shown.flatMap((span) => {
    const [left, right] = [xOf(view, span.start), xOf(view, span.end)];
    const more = Math.max(0, 6 - (right - left));
    const frame = box(
      className,
      left - more / 2,
      topOf(span.lane) - 1,
      right - left + more,
      BAR + 2,
    );
    return [frame, ...arrow(span, view, "")];
  });
}

// The span at a point, or else the nearest within a few pixels.
/** @type {(clock: Clock, view: View, x: number, y: number) => Span | null} */
export function spanAt(clock, view, x, y) {
  const lane = Math.floor((y - AXIS) / LANE);
  let [best, least] = [/** @type {Span | null} */ (null), 4];
  for (const span of clock.spans) {
    if (span.lane !== lane) continue;
    const [left, right] = [xOf(view, span.start), xOf(view, span.end)];
    // A wait gives way to work that is close by, which may be far harder to hit.
    const distance = Math.max(left - x, x - right, span.after ? 2 : 0);
    if (distance < least) [best, least] = [span, distance];
  }
  return best;
}

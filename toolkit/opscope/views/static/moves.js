// Where each move leads. A move has a test, which is asked of each step in turn in one direction.
// Nothing here touches the page.

/** @import { TraceEvent } from "#trace" */
/** @import { App } from "./app.js" */
import { isWithin } from "./state.js";

/** @typedef {(to: TraceEvent, from: TraceEvent, app: App) => boolean} Test */
/** @typedef {{ key: string, name: string, wants: Test }} Move */
/** @typedef {1 | -1} Direction */

/** @satisfies {Record<string, Move>} */
export const MOVES = {
  over: { key: "o", name: "Step over a block", wants: (to, from) => to.depth <= from.depth },
  into: { key: "i", name: "Step into a block", wants: (to, from) => to.depth > from.depth },
  out: { key: "u", name: "Step out of this block", wants: (to, from) => to.depth < from.depth },
  line: {
    key: "l",
    name: "Another line of Python",
    wants: (to, from) => to.source !== null && String(to.source) !== String(from.source),
  },
  kind: { key: "n", name: "Event of this kind", wants: (to, _, app) => to.kind === app.kind },
  trip: { key: "t", name: "Start of a trip", wants: (to) => to.kind === "iteration" },
};

// Return the step that a move leads to, or the present one if it leads nowhere.
/** @type {(app: App, move: Move, direction: Direction) => number} */
export function destination(app, move, direction) {
  const { events } = app.data;
  const from = app.step();
  let to = from + direction;
  while (events[to] && !move.wants(events[to], events[from], app)) to += direction;
  return nearestShown(app, to, direction) ?? from;
}

// The same for a move of one step.
/** @type {(app: App, direction: Direction) => number} */
export function neighbour(app, direction) {
  return nearestShown(app, app.step() + direction, direction) ?? app.step();
}

// The first step from here on, in one direction, that the filter lets through.
/** @type {(app: App, step: number, direction: number) => number | null} */
function nearestShown(app, step, direction) {
  const { events } = app.data;
  const hidden = app.hidden();
  while (events[step] && hidden.has(events[step].kind)) step += direction;
  return events[step] ? step : null;
}

// The step to show for one that was pointed at, as with the slider.
/** @type {(app: App, step: number, direction?: Direction) => number} */
export function settled(app, step, direction = 1) {
  return nearestShown(app, step, direction) ?? nearestShown(app, step, -direction) ?? app.step();
}

// The next time that an op runs, starting again from the top if need be. Null if it never does.
/** @type {(app: App, program: number, op: number) => number | null} */
export function nextRunOf(app, program, op) {
  // An op inside a fused group or a compiled loop runs when that kernel does.
  /** @type {(kind: string, ran: number) => boolean} */
  const runsIt = (kind, ran) =>
    ran === op || (kind === "kernel" && isWithin(app.data.programs[program], op, ran));
  const steps = app.data.events.flatMap((event, step) =>
    event.op?.[0] === program && runsIt(event.kind, event.op[1]) ? [step] : [],
  );
  const runs = steps.filter((step) => app.data.events[step].kind !== "free");
  const choices = runs.length ? runs : steps;
  return choices.find((step) => step > app.step()) ?? choices[0] ?? null;
}

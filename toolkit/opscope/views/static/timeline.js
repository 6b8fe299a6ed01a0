// The pane with a lane for the host and for each stream and worker. It shows one clock at a time.

/** @import { App } from "./app.js" */
/** @import { View } from "./lanes.js" */
/** @import { Pane } from "./panes.js" */
/** @import { Span } from "./spans.js" */
/** @import { State } from "./state.js" */
import { button, element, shape, textButton } from "./dom.js";
import { AXIS, drawing, frames, LANE, spanAt } from "./lanes.js";
import { settled } from "./moves.js";
import { described, MEANINGS } from "./spans.js";
import { interval } from "./words.js";

const ZOOM_FACTOR = 2;
const DEEPEST_ZOOM = 1e6;
const DRAG_PIXELS = 4;

/** @type {(app: App) => Pane} */
export function timelinePane(app) {
  const { clocks } = app;
  if (!clocks.length) return { root: element("div") };
  let [clock] = clocks;
  // With the host alone, the chart of times below says as much.
  let isOpen = clock.lanes.some((name) => name !== "host");
  const whole = () => 1.005 * clock.seconds || 1e-9; // with room for the last arrow
  /** @type {View} */
  const view = { start: 0, end: whole(), width: 0 };
  // The spans of this step, or else of the last one that had any.
  let present = { spans: /** @type {Span[]} */ ([]), className: "" };
  let [shownStep, drawn] = [-1, ""];

  const [picture, marks] = [shape("g", {}), shape("g", {})];
  const plot = element("div", "ox-lanes", shape("svg", { "aria-hidden": "true" }, picture, marks));
  const [names, legend] = [element("div", "ox-lane-names"), element("div", "ox-meanings")];
  const [readout, notes] = [element("span", "ox-readout"), element("div", "ox-faint")];
  const body = element("div", "", element("div", "ox-timeline-chart", names, plot), legend, notes);

  /** @type {(start: number, length: number) => void} */
  function look(start, length) {
    length = Math.max(whole() / DEEPEST_ZOOM, Math.min(length, whole()));
    view.start = Math.max(0, Math.min(start, whole() - length));
    view.end = view.start + length;
    draw();
  }

  // What is at the anchor stays where it is.
  /** @type {(factor: number, anchor?: number) => void} */
  function zoom(factor, anchor = anchorInView()) {
    const length = view.end - view.start;
    factor = Math.min(factor, (length * DEEPEST_ZOOM) / whole());
    look(anchor - (anchor - view.start) / factor, length / factor);
  }

  // A launch may come long before its kernel. If both do not fit, the kernel is the one to see.
  function subject() {
    const { spans } = present;
    return (
      spans.find(({ kind }) => ["kernel", "copy", "collective"].includes(kind)) ?? spans.at(-1)
    );
  }

  function anchorInView() {
    const span = subject();
    const middle = span ? span.start + span.length / 2 : -1;
    return view.start <= middle && middle <= view.end ? middle : (view.start + view.end) / 2;
  }

  function draw() {
    if (body.hidden || !view.width) return;
    marks.replaceChildren(...frames(present.spans, view, present.className));
    const asked = JSON.stringify([clock.clock, view]);
    if (asked === drawn) return;
    drawn = asked;
    const { parts, remarks } = drawing(clock, view);
    picture.replaceChildren(...parts);
    const kinds = new Set(clock.spans.map(({ kind }) => String(kind)));
    const keys = Object.entries(MEANINGS)
      .filter(([kind]) => kinds.has(kind))
      .map(([kind, meaning]) => element("span", "", element("i", `ox-span-${kind}`), meaning));
    legend.replaceChildren(...keys, element("span", "ox-remarks", remarks.join("; ")));
  }

  /** @param {typeof clock} chosen */
  function choose(chosen) {
    clock = chosen;
    [view.start, view.end, shownStep] = [0, whole(), -1];
    names.replaceChildren(...clock.lanes.map((name) => element("div", "", name)));
    plot.style.height = `${AXIS + LANE * clock.lanes.length}px`;
    notes.textContent = clock.notes.join(" ");
    point(null);
  }

  /** @param {Span | null} span */
  function point(span) {
    plot.title = span ? described(clock, span) : "";
    readout.textContent = plot.title || `${interval(clock.seconds)} of ${clock.clock} time`;
    plot.style.cursor = span && span.step !== null ? "pointer" : "";
  }
  listenToPointer(plot, view, {
    look,
    zoom,
    point: (x, y) => point(spanAt(clock, view, x, y)),
    click(x, y) {
      const step = spanAt(clock, view, x, y)?.step ?? null;
      if (step !== null) app.go(settled(app, step));
    },
  });

  app.keys.z = () => {
    isOpen = !isOpen;
    app.refresh();
  };
  app.keys["]"] = () => zoom(ZOOM_FACTOR);
  app.keys["["] = () => zoom(1 / ZOOM_FACTOR);
  const fold = textButton("ox-fold", "Timeline", "Open or close the timeline", app.keys.z, "Z");
  const switches = clocks.map((each) =>
    button(each.clock, `Show ${each.clock} time`, () => {
      choose(each);
      app.refresh();
    }),
  );
  const zooms = [
    button("−", "Show more of the timeline", app.keys["["], "["),
    button("all", "Show all of the timeline", () => look(0, whole())),
    button("+", "Show less of the timeline", app.keys["]"], "]"),
  ];
  const tools = element(
    "div",
    "ox-menus",
    clocks.length > 1 && element("div", "ox-pair", ...switches),
    element("div", "ox-pair", ...zooms),
  );
  const root = element("section", "ox-timeline", element("div", "ox-bar", fold, readout, tools));
  root.append(body);
  choose(clock);

  /** @param {State} state */
  function show({ step }) {
    root.hidden = app.hidden().has("timeline");
    body.hidden = tools.hidden = readout.hidden = root.hidden || !isOpen;
    fold.setAttribute("aria-expanded", String(isOpen));
    if (body.hidden) return;
    clocks.forEach((each, n) => {
      switches[n].setAttribute("aria-pressed", String(each === clock));
    });
    let last = step;
    while (last > 0 && !clock.byStep.has(last)) last--;
    const className = last === step ? "ox-span-now" : "ox-span-lately";
    present = { spans: clock.byStep.get(last) ?? [], className };
    view.width = plot.clientWidth;
    // Only a new step moves the view, or it could never be dragged away from this one.
    const [span, length] = [step === shownStep ? null : subject(), view.end - view.start];
    shownStep = step;
    if (
      span &&
      (span.start < view.start || Math.min(span.end, span.start + length / 2) > view.end)
    ) {
      look(span.start - length / 4, length);
    } else draw();
  }
  return { root, show };
}

/**
 * @typedef {object} Actions
 * @property {(start: number, length: number) => void} look
 * @property {(factor: number, anchor: number) => void} zoom
 * @property {(x: number, y: number) => void} point
 * @property {(x: number, y: number) => void} click
 */

/** @type {(plot: HTMLElement, view: View, actions: Actions) => void} */
function listenToPointer(plot, view, { look, zoom, point, click }) {
  /** @type {{ x: number, start: number, hasMoved: boolean } | null} */
  let grip = null;
  /** @type {(event: MouseEvent) => [number, number]} */
  function inside({ clientX, clientY }) {
    const { left, top } = plot.getBoundingClientRect();
    return [clientX - left, clientY - top];
  }
  /** @param {number} pixels */
  const secondsIn = (pixels) => (pixels * (view.end - view.start)) / view.width;

  plot.addEventListener("pointerdown", (down) => {
    grip = down.button === 0 ? { x: down.clientX, start: view.start, hasMoved: false } : null;
  });
  plot.addEventListener("pointermove", (move) => {
    if (!grip || move.buttons !== 1) return point(...inside(move));
    grip.hasMoved ||= Math.abs(move.clientX - grip.x) >= DRAG_PIXELS;
    if (!grip.hasMoved) return;
    plot.setPointerCapture(move.pointerId);
    look(grip.start - secondsIn(move.clientX - grip.x), view.end - view.start);
  });
  plot.addEventListener("pointerleave", () => point(-1, -1));
  plot.addEventListener("click", (event) => grip?.hasMoved || click(...inside(event)));
  // The plain wheel is left to scroll the page.
  plot.addEventListener("wheel", (turn) => {
    const across = turn.shiftKey ? turn.deltaX || turn.deltaY : turn.deltaX;
    if (turn.ctrlKey || turn.metaKey) {
      const factor = ZOOM_FACTOR ** Math.max(-1, Math.min(1, -turn.deltaY / 100));
      zoom(factor, view.start + secondsIn(inside(turn)[0]));
    } else if (turn.shiftKey || Math.abs(across) > Math.abs(turn.deltaY)) {
      look(view.start + secondsIn(across), view.end - view.start);
    } else return;
    turn.preventDefault();
  });
}

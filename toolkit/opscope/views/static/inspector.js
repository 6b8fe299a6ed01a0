// The row that shows one value as of this step: its statistics, its elements and its story.

/** @import { History, Tensor } from "#trace" */
/** @import { App, Subject } from "./app.js" */
/** @import { Child } from "./dom.js" */
/** @import { Making } from "./history.js" */
/** @import { Pane } from "./panes.js" */
/** @import { State } from "./state.js" */
import { button, element, textButton } from "./dom.js";
import { growthChart } from "./growth.js";
import { histogram } from "./histogram.js";
import { inProgramOnShow, makingAt } from "./history.js";
import { pieceTable } from "./pieces.js";
import { supplyOf } from "./supply.js";
import { viewer } from "./viewer.js";
import { storyBox } from "./why.js";

/** @typedef {{ title: string, history: History, making: Making }} Found */

const WAITING = "Waiting for the kernel. It answers only while it is alive and no cell is running.";

/** @type {(app: App) => Pane} */
export function inspectorPane(app) {
  const { events, tensors } = app.data;
  const supply = supplyOf(app);
  const [numbers, story] = [viewer(app, supply), storyBox(app)];
  const [title, figures] = [element("div", "ox-inspected"), element("div", "ox-statistics")];
  const [notice, charts] = [element("div", "ox-notice"), element("div", "ox-small-charts")];
  const slices = element("div", "ox-slices", numbers.controls, numbers.table, numbers.picture);
  const body = element("div", "ox-numbers", slices, notice, charts);
  const follow = button("follow", "Show the result of each step in turn", () => {
    const isFollowing = app.subject?.name === null;
    app.inspect({ name: isFollowing ? shownName : null });
  });
  const close = () => app.inspect(null);
  const closer = button("Close", "Close the inspector", close, "Escape");
  const bar = element("div", "ox-bar", title, follow, closer);
  const root = element("section", "ox-inspector", bar, figures, body, numbers.lacking, story.root);
  root.setAttribute("aria-label", "Inspector");
  /** @type {string | null} */
  let shownName = null;

  app.closers.push(close);
  app.keys.w = () => {
    const name = events.at(app.step())?.value ?? null;
    if (name !== null) app.ask(name);
  };

  // A step that made nothing, such as a free, leaves the last result on show.
  /** @type {(subject: Subject, step: number) => string | null} */
  function latestResult({ flaw }, step) {
    const event = events.findLast((each, at) => at <= step && each.result !== undefined);
    const flawed = event?.flaws?.find(([each]) => each === flaw) ?? event?.flaws?.[0];
    return flawed?.[1] ?? event?.value ?? null;
  }

  /** @type {(making: Making | undefined, step: number) => Child[]} */
  function whenMade(making, step) {
    if (!making) return ["no recorded step made it"];
    const [at] = making;
    if (at < 0) return ["there before the run"];
    const link = textButton("ox-link", `step ${at}`, "Go to where it is made", () => app.go(at));
    if (at > step) return [element("b", "", "not made yet: "), "shown as it will be at ", link];
    if (events[at].elided) return ["from the last of the trips left out at ", link];
    return at === step ? ["as of this step"] : ["as of ", link];
  }

  // Return what to say in place of the elements, if they cannot be shown.
  /** @type {(number: number, tensor: Tensor, name: string) => string} */
  function showElements(number, tensor, name) {
    if (tensor.texts) return tensor.texts;
    if (!tensor.dtype) return "A trace has the elements only of text and of tensors with a buffer.";
    if (tensor.shape.includes(0)) return "It has no elements.";
    if (!tensor.kept) {
      const keep = `keep=[${JSON.stringify(name)}]`;
      return `Its elements were not kept: the trace had used up max_bytes. To keep them, trace with ${keep}, as in exe.trace(feeds, ${keep}) or ox.tracer(${keep})(f, x).`;
    }
    if (!tensor.survey) return supply(number, null)?.failure ?? WAITING;
    slices.hidden = false; // the table must have a size before it can be filled
    const supplied = numbers.show(number, tensor, tensor.survey, name);
    return supplied ? (supplied.failure ?? "") : WAITING;
  }

  /** @type {(name: string, history: History, making: Making, step: number) => void} */
  function showTensor(name, history, [at, number], step) {
    const tensor = supply(number, null)?.tensor ?? tensors[number];
    const { statistics } = tensor;
    figures.replaceChildren(statistics?.text ?? "", pieceTable(tensor) ?? "");
    figures.dataset.flaw = statistics?.nan ? "nan" : statistics?.inf ? "inf" : "";
    const drawn = [histogram(tensor), growthChart(app, history, at <= step ? at : -2)];
    charts.replaceChildren(...drawn.flatMap((chart) => chart ?? []));
    notice.textContent = showElements(number, tensor, name);
    notice.classList.toggle("ox-texts", Boolean(tensor.texts));
    // The kernel mostly answers within a blink, so the old elements fade out instead of vanishing.
    const isWaiting = notice.textContent === WAITING;
    body.classList.toggle("ox-waiting", isWaiting);
    slices.hidden = Boolean(notice.textContent) && !isWaiting;
    if (notice.textContent) numbers.lacking.hidden = true;
  }

  /** @param {State} state */
  function show(state) {
    const { subject } = app;
    root.hidden = !subject;
    if (!subject) return;
    const name = subject.note ? null : (subject.name ?? latestResult(subject, state.step));
    shownName = name;
    follow.hidden = Boolean(subject.note);
    follow.setAttribute("aria-pressed", String(subject.name === null));
    const found = name === null ? null : lookUp(app, name, subject, state);
    const lines = subject.note?.lines ?? (name === null ? [] : (app.stories.get(name) ?? []));
    story.show(lines, found ? subjectOf(app, lines, found) : "");
    figures.hidden = body.hidden = numbers.lacking.hidden = !found;
    if (name === null) {
      title.replaceChildren(
        element("b", "", subject.note?.title ?? "No step has made a value yet."),
      );
      return;
    }
    title.replaceChildren(
      element("b", "", found?.title ?? `%${name}`),
      element("span", "", found && tensors[found.making[1]].type),
      element("span", "ox-when", ...whenMade(found?.making, state.step)),
    );
    if (found) showTensor(name, found.history, found.making, state.step);
  }
  return { root, show };
}

// Which of the values that a story tells of is on show.
/** @type {(app: App, lines: string[], found: Found) => string} */
function subjectOf({ histories }, lines, { making }) {
  const names = lines.filter((line) => line.startsWith("%")).map((line) => line.split(" : ")[0]);
  const isIt = (/** @type {string} */ name) =>
    histories.get(name)?.made.some(([, tensor]) => tensor === making[1]);
  return names.find(isIt) ?? "";
}

// Null for a name that has a story but never had a value, such as one that a pass removed.
/** @type {(app: App, name: string, subject: Subject, state: State) => Found | null} */
function lookUp({ histories, data }, name, { isVariable, held }, state) {
  const titles = isVariable ? [name, `%${name}`] : [`%${name}`, name];
  const title = titles.find((each) => histories.has(each)) ?? "";
  const whole = histories.get(title);
  if (!whole) return null;
  const history = title === name ? whole : inProgramOnShow(data, whole, state);
  if (held?.step !== state.step) return { title, history, making: makingAt(history, state.step) };
  // Two scopes may have a variable of one name, so a click on one says which tensor it holds.
  const making = whole.made.findLast(([at, tensor]) => tensor === held.tensor && at <= state.step);
  return { title, history, making: making ?? [state.step, held.tensor] };
}

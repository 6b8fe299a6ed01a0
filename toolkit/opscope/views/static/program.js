// The pane that shows the program that is running, as a graph, a folded graph or text.

/** @import { Program } from "#trace" */
/** @import { App } from "./app.js" */
/** @import { Pane } from "./panes.js" */
/** @import { ByOp, State } from "./state.js" */
import { button, element, reveal, targetOf } from "./dom.js";
import { graphOf } from "./graph.js";
import { clickedName } from "./links.js";
import { eagerListing, isEager, listingOf } from "./listing.js";
import { nextRunOf } from "./moves.js";
import { framed } from "./panes.js";
import { searchBox } from "./search.js";
import { isSkipped } from "./state.js";
import { viewport } from "./viewport.js";

/**
 * A program as it is drawn in one form.
 * @typedef {object} Figure
 * @property {HTMLElement | SVGElement} root
 * @property {(op: number) => Element | undefined} find The op's node or row.
 * @property {(current: number | null, skipped: (op: number) => boolean) => void} mark
 * @property {(branches: ByOp, trips: ByOp) => void} annotate Says what each `if` and `while` did.
 * @property {{ width: number, height: number }} [size] Only a graph has one.
 * @property {number} [scale] What the user zoomed a graph to.
 */

/** @typedef {"graph" | "text" | "folded"} Form */

/** @type {Form[]} */
const FORMS = ["graph", "text", "folded"];

// A wider graph is mostly out of sight, so the pane starts with its text.
// A model's text is the harder of the two to read, so it keeps its graph.
const WIDEST_GRAPH = 1800;

/** @type {(app: App) => Pane} */
export function programPane(app) {
  const { programs, events } = app.data;
  const { root, heading, bar, body } = framed("ox-program");
  const hasEager = events.some(isEager);
  /** @type {Partial<Record<Form, Figure>>[]} Each is drawn when it is first shown, and kept. */
  const figures = programs.map(() => ({}));
  /** @type {Figure | null} Null while eager ops are on show. */
  let figure = null;
  /** @type {Form | null} Null until the user chooses one. */
  let wanted = null;
  let index = 0;

  const search = searchBox(app, {
    program: () => programs[index],
    find: (op) => figure?.find(op),
    reveal(op) {
      const found = figure?.find(op);
      if (found) reveal(body, found);
    },
    visit,
  });
  const view = viewport(app, body, () => figure);
  const switches = FORMS.map((form) =>
    button(form, `Show as ${form}`, () => {
      wanted = form;
      app.refresh();
    }),
  );
  const forms = element("div", "ox-pair", ...switches);
  const tools = bar.appendChild(element("div", "ox-program-tools", search.root, view.root, forms));
  body.tabIndex = 0; // so that Up and Down scroll it
  body.addEventListener("click", (click) => {
    const id = targetOf(click, ".node, .ox-row")?.getAttribute("data-id");
    if (id && clickedName(click) === null) visit(parseInt(id.slice("op".length), 10));
  });

  /** @param {number} op */
  function visit(op) {
    const step = nextRunOf(app, index, op);
    if (step !== null) return app.go(step);
    // A weight, a constant, or an op of a branch that was never taken. Its story says which.
    const { value } = programs[index].ops[op];
    if (value === null) app.tell("this op", ["  No recorded step ran it."]);
    else app.ask(value);
  }

  /** @param {State} state */
  function showEager(state) {
    figure = null;
    heading.textContent = "eager ops: each runs at once, in no program";
    body.replaceChildren(eagerListing(app, state.step));
  }

  /** @param {State} state */
  function showProgram(state) {
    index = state.program;
    const program = programs[index];
    const form = formOf(program, wanted);
    figure = figures[index][form] ??= draw(app, program, form);
    if (body.firstChild !== figure.root) body.replaceChildren(figure.root);
    const among = programs.length > 1 ? ` (${index + 1} of ${programs.length})` : "";
    heading.textContent = program.name + among;
    FORMS.forEach((each, position) => {
      switches[position].hidden = !hasForm(program, each);
      switches[position].setAttribute("aria-pressed", String(each === form));
    });
    const branches = state.branches[index];
    figure.mark(state.event?.op?.[1] ?? null, (op) => isSkipped(program, branches, op));
    figure.annotate(branches, state.trips[index]);
    search.mark();
    view.fit();
  }

  // The node or row of the op that runs next in the program on show.
  /** @param {State} state */
  function upcoming(state) {
    const next = events.find((event, step) => step >= state.step && event.op?.[0] === index);
    return next?.op && figure?.find(next.op[1]);
  }

  /** @param {State} state */
  function show(state) {
    root.hidden = !(programs.length || hasEager) || app.hidden().has("program");
    if (root.hidden) return;
    const eager = !programs.length || (state.event !== null && isEager(state.event));
    const before = figure;
    (eager ? showEager : showProgram)(state);
    tools.hidden = eager;
    view.root.hidden = !figure?.size;
    const isNew = figure !== before || state.step === 0;
    const lit = body.querySelector(".ox-current") ?? (isNew && upcoming(state));
    if (lit) reveal(body, lit);
  }
  return { root, show };
}

/** @type {(program: Program, form: Form) => boolean} */
function hasForm(program, form) {
  return form === "text" || (form === "graph" ? program.svg : program.folded) !== null;
}

/** @type {(program: Program, wanted: Form | null) => Form} */
function formOf(program, wanted) {
  if (wanted && hasForm(program, wanted)) return wanted;
  if (!program.svg) return "text";
  const width = Number(program.svg.match(/width="(\d+)"/)?.[1]);
  return width <= WIDEST_GRAPH || program.tucked ? "graph" : "text";
}

/** @type {(app: App, program: Program, form: Form) => Figure} */
function draw(app, program, form) {
  const { svg, folded, folds } = program;
  if (form === "graph" && svg) return graphOf(app, program, svg, []);
  if (form === "folded" && folded) return graphOf(app, program, folded, folds);
  return listingOf(app, program);
}

// The pane that shows the program that is running: as layers, a graph, a folded graph or text.

/** @import { Program } from "#trace" */
/** @import { App } from "./app.js" */
/** @import { Host } from "./layers.js" */
/** @import { Pane } from "./panes.js" */
/** @import { ByOp, State } from "./state.js" */
import { cursor } from "./cursor.js";
import { button, element, reveal, targetOf } from "./dom.js";
import { graphOf } from "./graph.js";
import { heatMap } from "./heat.js";
import { layersOf } from "./layers.js";
import { clickedName } from "./links.js";
import { listingOf } from "./listing.js";
import { mentions } from "./mentions.js";
import { nextRunOf } from "./moves.js";
import { framed } from "./panes.js";
import { searchBox } from "./search.js";
import { isSkipped, isWithin } from "./state.js";
import { viewport } from "./viewport.js";

/**
 * A program as it is drawn in one form.
 * @typedef {object} Figure
 * @property {HTMLElement | SVGElement} root
 * @property {(op: number) => Element | undefined} find The op's row, or the node that stands for it.
 * @property {(current: number | null, skipped: (op: number) => boolean) => void} mark
 * @property {(branches: ByOp, trips: ByOp) => void} annotate Says what each `if` and `while` did.
 * @property {{ width: number, height: number }} [size] Text has none.
 * @property {number} [scale] What the user zoomed a graph to.
 * @property {(op: number | null) => void} [leadTo] Opens the layers around an op.
 * @property {() => void} [close] Closes the layer that the user is in.
 * @property {HTMLElement} [trail] Says which layer that is.
 * @property {number} [version] It changes whenever a layer opens or closes.
 */

/** @typedef {"layers" | "graph" | "text" | "folded"} Form */

/** @type {Form[]} */
const FORMS = ["layers", "graph", "text", "folded"];

// A wider graph is mostly out of sight, so the pane starts with its text.
// A model's text is the harder of the two to read, so it keeps its graph.
const WIDEST_GRAPH = 1800;

/** @type {(app: App) => Pane} */
export function programPane(app) {
  const { programs, events } = app.data;
  const { root, heading, bar, body } = framed("ox-program");
  /** @type {Partial<Record<Form, Figure>>[]} Each is drawn when it is first shown, and kept. */
  const figures = programs.map(() => ({}));
  /** @type {Figure | null} */
  let figure = null;
  /** @type {Form | null} Null until the user chooses one. */
  let wanted = null;
  let index = 0;
  /** @type {State | null} */
  let latest = null;
  /** @type {Element[]} What to keep in view when the pane changes. A user who scrolls has none. */
  let watched = [];
  /** @type {Element[]} */
  let inside = [];

  /** @type {Host} */
  const host = {
    changed(...parts) {
      watched = parts;
      app.refresh();
    },
    showText(op) {
      wanted = "text";
      app.refresh();
      showOp(op);
    },
  };
  const search = searchBox(app, {
    program: () => programs[index],
    figure: () => figure,
    reveal: showOp,
    visit,
  });
  const view = viewport(app, body, () => figure);
  const [heat, mentioned] = [heatMap(app), mentions(app, body)];
  const switches = FORMS.map((form) =>
    button(form, `Show as ${form}`, () => {
      wanted = form;
      app.refresh();
    }),
  );
  const forms = element("div", "ox-pair", ...switches);
  const tools = element("div", "ox-program-tools", search.root, heat.chooser, view.root, forms);
  const whereabouts = element("div", "ox-whereabouts");
  bar.append(tools);
  body.before(whereabouts);
  body.after(heat.legend, mentioned);
  cursor(app, body);
  app.keys.Backspace = () => figure?.close?.();
  body.addEventListener("click", (click) => {
    const part = targetOf(click, ".node, .ox-row");
    const op = part?.getAttribute("data-id")?.match(/^op(\d+)/)?.[1];
    // A value opens below this pane, which shrinks.
    if (part && clickedName(click) !== null) watched = [part];
    else if (op) visit(Number(op));
  });
  body.addEventListener("scroll", () => {
    watched = watched.filter((part) => isInView(body, part));
  });

  /** @param {number} op */
  function showOp(op) {
    figure?.leadTo?.(op);
    view.makeLegible();
    host.changed(...[figure?.find(op) ?? []].flat());
  }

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
  function showProgram(state) {
    index = state.program;
    const program = programs[index];
    const form = formOf(program, wanted);
    const before = figure;
    figure = figures[index][form] ??= draw(app, program, form, host);
    if (body.firstChild !== figure.root) body.replaceChildren(figure.root);
    const among = programs.length > 1 ? ` (${index + 1} of ${programs.length})` : "";
    heading.textContent = program.name + (state.event?.backward ? ": backward" : "") + among;
    FORMS.forEach((each, position) => {
      switches[position].hidden = !hasForm(program, each);
      switches[position].setAttribute("aria-pressed", String(each === form));
    });
    const current = state.event?.op?.[1] ?? null;
    if (figure !== before || state.step !== latest?.step) follow(state, figure !== before);
    const branches = state.branches[index];
    figure.mark(current, (op) => isSkipped(program, branches, op));
    lightInside(program, state.event?.kind === "kernel" ? current : null);
    figure.annotate(branches, state.trips[index]);
    search.mark();
    heat.paint(program, figure);
    view.fit();
  }

  // A fused group or a compiled loop is one kernel, so all its ops light up together.
  /** @type {(program: Program, kernel: number | null) => void} */
  function lightInside(program, kernel) {
    for (const part of inside) part.classList.remove("ox-inside");
    inside = [];
    if (kernel === null) return;
    // The ops in a block come straight after the op that has it.
    for (let op = kernel + 1; program.ops[op] && isWithin(program, op, kernel); op++) {
      inside.push(...[figure?.find(op) ?? []].flat());
    }
    for (const part of inside) part.classList.add("ox-inside");
  }

  // Go to the current op. In a figure that is new, the op that runs next will do.
  /** @type {(state: State, isNew: boolean) => void} */
  function follow({ event, step }, isNew) {
    const isOurs = (/** @type {typeof event} */ each) => each?.op?.[0] === index;
    const starts = isNew || step === 0;
    const op = (starts ? events.find((each, at) => at >= step && isOurs(each)) : event)?.op?.[1];
    if (op === undefined) return;
    // The first step shows the outermost layers, whichever op it has.
    figure?.leadTo?.(step && isOurs(event) ? op : null);
    watched = [figure?.find(op) ?? []].flat();
  }

  /** @param {State} state */
  function show(state) {
    root.hidden = !programs.length || app.hidden().has("program");
    if (root.hidden) return;
    showProgram(state);
    latest = state;
    view.root.hidden = !figure?.size;
    const trail = figure?.trail ?? null;
    if (whereabouts.firstChild !== trail) whereabouts.replaceChildren(...(trail ? [trail] : []));
    for (const part of watched) if (part.isConnected) reveal(body, part);
  }
  return { root, show };
}

/** @type {(pane: Element, part: Element) => boolean} */
function isInView(pane, part) {
  const [frame, box] = [pane, part].map((each) => each.getBoundingClientRect());
  const isLevel = box.top >= frame.top && box.bottom <= frame.bottom;
  return isLevel && box.left >= frame.left - 1 && box.right <= frame.right + 1;
}

/** @type {(program: Program, form: Form) => boolean} */
function hasForm({ layers, svg, folded }, form) {
  return form === "text" || { layers: layers[0].svg, graph: svg, folded }[form] !== null;
}

/** @type {(program: Program, wanted: Form | null) => Form} */
function formOf(program, wanted) {
  if (wanted && hasForm(program, wanted)) return wanted;
  if (program.layersFirst && hasForm(program, "layers")) return "layers";
  if (!program.svg) return "text";
  const width = Number(program.svg.match(/width="(\d+)"/)?.[1]);
  return width <= WIDEST_GRAPH || program.tucked ? "graph" : "text";
}

/** @type {(app: App, program: Program, form: Form, host: Host) => Figure} */
function draw(app, program, form, host) {
  const { svg, folded, folds } = program;
  if (form === "layers") return layersOf(app, program, host);
  if (form === "graph" && svg) return graphOf(app, program, svg, []);
  if (form === "folded" && folded) return graphOf(app, program, folded, folds);
  return listingOf(app, program);
}

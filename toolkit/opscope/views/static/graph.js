// A program as a graph. Python laid it out, and this marks what the run has done in it.
// The ids are those of program_graph.py: op3, op3_result0, op3_block1, and op2-op3 for an edge.

/** @import { Fold, Program } from "#trace" */
/** @import { App } from "./app.js" */
/** @import { Figure } from "./program.js" */
import { shape } from "./dom.js";
import { withLinks } from "./links.js";
import { grouped } from "./words.js";

/** @type {(app: App, program: Program, svg: string, folds: Fold[]) => Figure} */
export function graphOf(app, program, svg, folds) {
  const parsed = new DOMParser().parseFromString(svg, "image/svg+xml");
  const root = document.importNode(parsed.documentElement, true);
  const parts = [...root.querySelectorAll(".node, .edge, .cluster")].map((part) => {
    const id = part.getAttribute("data-id") ?? "";
    const ops = [...id.matchAll(/op(\d+)/g)].map((match) => Number(match[1]));
    const label = part.querySelector("text");
    return { part, id, ops, label, title: label?.textContent ?? "" };
  });
  const frames = parts.filter(({ part }) => part.classList.contains("cluster"));
  const byId = new Map(parts.map(({ id, part }) => [id, part]));
  for (const text of root.querySelectorAll(".node text")) {
    text.replaceChildren(...withLinks(app, text.textContent, () => shape("tspan", {})));
  }

  // In a folded graph, the node of a fold's first op stands for all the ops of the fold.
  // A weight that has no node is stood for by the op that reads it.
  /** @param {number} wanted */
  function standIn(wanted) {
    const op = byId.has(`op${wanted}`) ? wanted : (program.ops[wanted].reader ?? wanted);
    const around = folds.filter(({ first, last }) => first <= op && op <= last);
    return `op${Math.min(op, ...around.map(({ first }) => first))}`;
  }

  /** @type {Figure["mark"]} */
  function mark(current, skipped) {
    const lit = current === null ? null : standIn(current);
    for (const { part, id, ops } of parts) {
      part.classList.toggle("ox-current", id === lit);
      part.classList.toggle("ox-input", lit !== null && id.endsWith(`-${lit}`));
      part.classList.toggle("ox-skipped", ops.some(skipped));
    }
  }

  /** @type {Figure["annotate"]} */
  function annotate(branches, trips) {
    for (const { part, id, ops, label, title } of frames) {
      const [block, trip] = [branches.get(ops[0]), trips.get(ops[0])];
      const decided = block !== undefined && id.includes("_block");
      const taken = decided && id.endsWith(`_block${block}`);
      part.classList.toggle("ox-taken", taken);
      part.classList.toggle("ox-not-taken", decided && !taken);
      let note = trip === undefined ? "" : `trip ${grouped(trip)}`;
      if (decided) note = taken ? "taken" : "not taken";
      if (label) label.textContent = note ? `${title}: ${note}` : title;
    }
  }
  const [width, height] = ["width", "height"].map((side) => Number(root.getAttribute(side)));
  return { root, size: { width, height }, mark, annotate, find: (op) => byId.get(standIn(op)) };
}

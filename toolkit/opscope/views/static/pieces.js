// What each rank of a mesh has of a tensor.

/** @import { Tensor } from "#trace" */
import { element } from "./dom.js";
import { grouped } from "./words.js";

const MOST_PIECES = 8;

// Null for a tensor that is on no mesh.
/** @type {(tensor: Tensor) => HTMLElement | null} */
export function pieceTable({ pieces }) {
  if (!pieces) return null;
  const cells = pieces
    .slice(0, MOST_PIECES)
    .flatMap(([holder, part, preview, bytes]) => [
      element("b", "", holder),
      element("span", "", part),
      element("span", "ox-preview", preview),
      element("span", "ox-place", `${grouped(bytes)} B`),
    ]);
  const more = pieces.length - MOST_PIECES;
  const rest = more > 0 && element("span", "ox-across ox-faint", `and ${grouped(more)} more ranks`);
  return element("section", "ox-pieces", ...cells, rest);
}

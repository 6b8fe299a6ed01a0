// What is true just after a step. It is replayed from the start each time, so that going back
// is the same as going forward. Nothing here touches the page.

/** @import { BlockAddress, Content, LineAddress, Program, Trace, TraceEvent } from "#trace" */

/** @typedef {Map<string, Content | null>} Variables By name. Null is an empty variable. */
/** @typedef {Map<number, number>} ByOp */

/**
 * @typedef {object} State
 * @property {number} step
 * @property {TraceEvent | null} event Null only if nothing was recorded.
 * @property {number} program The last one seen running. An event with no op leaves it on show.
 * @property {LineAddress | null} source The line of Python that was last seen running.
 * @property {Variables[]} variables For each scope.
 * @property {Variables[]} before For each scope: those that this step changed, as they were.
 * @property {ByOp[]} branches For each program: the block that each `if` chose.
 * @property {ByOp[]} trips For each program: the trip that each `while` is on.
 */

/** @type {(data: Trace, step: number) => State} */
export function stateAt(data, step) {
  /** @type {State} */
  const state = {
    step,
    event: data.events[step] ?? null,
    program: data.events.find((event) => event.op)?.op?.[0] ?? 0,
    source: null,
    variables: data.scopes.map((scope) => new Map(scope.variables)),
    before: data.scopes.map(() => new Map()),
    branches: data.programs.map(() => new Map()),
    trips: data.programs.map(() => new Map()),
  };
  data.events.slice(0, step + 1).forEach((event, position) => {
    for (const [scope, name, content] of event.changes) {
      if (position === step && !state.before[scope].has(name)) {
        state.before[scope].set(name, state.variables[scope].get(name) ?? null);
      }
      state.variables[scope].set(name, content);
    }
    state.source = event.source ?? state.source;
    followControlFlow(data, state, event);
  });
  return state;
}

/** @type {(data: Trace, state: State, event: TraceEvent) => void} */
function followControlFlow(data, state, event) {
  if (event.starts !== undefined) {
    state.program = event.starts;
    state.branches[event.starts].clear();
  }
  if (!event.op) return;
  const [program, op] = event.op;
  const branches = state.branches[program];
  const trips = state.trips[program];
  state.program = program;
  if (event.block !== undefined) branches.set(op, event.block);
  if (event.kind === "iteration") trips.set(op, event.trips[event.trips.length - 1]);
  if (event.kind === "exit" || event.kind === "elided") trips.delete(op);
  if (!event.trips.length) trips.clear(); // backward's unrolled trips come after the exit
  if (event.kind === "iteration" || event.kind === "elided") {
    // A new trip decides its branches afresh.
    for (const inner of [...branches.keys()]) {
      const around = blocksAround(data.programs[program], inner);
      if (around.some(([holder]) => holder === op)) branches.delete(inner);
    }
  }
}

// The blocks that hold an op, innermost first.
/** @type {(program: Program, op: number) => BlockAddress[]} */
function blocksAround(program, op) {
  const parent = program.ops[op].parent;
  return parent ? [parent, ...blocksAround(program, parent[0])] : [];
}

// Is an op inside another, at any depth?
/** @type {(program: Program, op: number, holder: number) => boolean} */
export function isWithin(program, op, holder) {
  return blocksAround(program, op).some(([each]) => each === holder);
}

/** @type {(program: Program, branches: ByOp, op: number) => boolean} */
export function isSkipped(program, branches, op) {
  return blocksAround(program, op).some(
    ([holder, block]) => branches.has(holder) && branches.get(holder) !== block,
  );
}

/** @typedef {{ scope: number, name: string, content: Content }} Holder */

// For each buffer, the variables that hold it.
/** @param {State} state */
export function holdersOf(state) {
  /** @type {Map<Content["buffer"], Holder[]>} */
  const holders = new Map();
  state.variables.forEach((variables, scope) => {
    for (const [name, content] of variables) {
      if (!content?.buffer) continue;
      const known = holders.get(content.buffer) ?? [];
      known.push({ scope, name, content });
      holders.set(content.buffer, known);
    }
  });
  return holders;
}

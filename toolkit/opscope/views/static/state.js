// What is true just after a step. It is replayed from the start each time, so that going back
// is the same as going forward. Nothing here touches the page.

function stateAt(data, step) {
  const state = {
    step,
    event: data.events[step] ?? null,
    // The program that was last seen running. An event with no op leaves it on show.
    program: data.events.find((event) => event.op)?.op[0] ?? 0,
    // The line of Python that was last seen running, as [excerpt, number].
    source: null,
    variables: data.scopes.map((scope) => new Map(scope.variables)),
    // For each scope, the variables that this step changed, with what they held before.
    before: data.scopes.map(() => new Map()),
    // For each program, by op: the block that an `if` chose, and the trip that a `while` is on.
    branches: data.programs.map(() => new Map()),
    trips: data.programs.map(() => new Map()),
  };
  data.events.slice(0, step + 1).forEach((event, position) => {
    for (const [scope, name, content] of event.changes) {
      if (position === step && !state.before[scope].has(name)) {
        state.before[scope].set(name, state.variables[scope].get(name));
      }
      state.variables[scope].set(name, content);
    }
    state.source = event.source ?? state.source;
    if (event.op) followControlFlow(data, state, event);
  });
  return state;
}

function followControlFlow(data, state, event) {
  const [program, op] = event.op;
  const branches = state.branches[program];
  const trips = state.trips[program];
  state.program = program;
  if (event.kind === "feed") branches.clear(); // the program runs again
  if ("block" in event) branches.set(op, event.block);
  if (event.kind === "iteration") trips.set(op, event.trips.at(-1));
  if (event.kind === "exit" || event.kind === "elided") trips.delete(op);
  if (event.kind === "iteration" || event.kind === "elided") {
    // A new trip decides its branches afresh.
    for (const inner of [...branches.keys()]) {
      const around = blocksAround(data.programs[program], inner);
      if (around.some(([holder]) => holder === op)) branches.delete(inner);
    }
  }
}

// The [op, block] pairs that hold an op, innermost first.
function blocksAround(program, op) {
  const parent = program.ops[op].parent;
  return parent ? [parent, ...blocksAround(program, parent[0])] : [];
}

function isSkipped(program, branches, op) {
  return blocksAround(program, op).some(
    ([holder, block]) => branches.has(holder) && branches.get(holder) !== block,
  );
}

// For each buffer, the variables that hold it.
function holdersOf(state) {
  const holders = new Map();
  state.variables.forEach((variables, scope) => {
    for (const [name, content] of variables) {
      if (!content?.buffer) continue;
      if (!holders.has(content.buffer)) holders.set(content.buffer, []);
      holders.get(content.buffer).push({ scope, name });
    }
  });
  return holders;
}

// The pane that shows the program, with the current op lit. A pane is { root, show(state) }.

// A graph shrinks to fit the pane, but only while it stays legible. After that it scrolls.
const SMALLEST_SCALE = 0.8;

function programPane(data) {
  const { root, heading, body } = framed("ox-program", "");
  const figures = data.programs.map((program) => (program.svg ? graphOf : listingOf)(program));
  root.hidden = figures.length === 0;

  function show(state) {
    const program = data.programs[state.program];
    if (!program) return;
    const figure = figures[state.program];
    if (body.firstChild !== figure.root) body.replaceChildren(figure.root);
    heading.textContent = programTitle(data, state.program);
    const branches = state.branches[state.program];
    const current = state.event?.op?.[1];
    figure.mark(current, (op) => isSkipped(program, branches, op));
    figure.annotate?.(branches, state.trips[state.program]);
    const lit = body.querySelector(".ox-current");
    if (lit || state.step === 0) reveal(body, lit ?? firstToRun(data, state, figure));
  }
  return { root, show };
}

function firstToRun(data, state, figure) {
  const first = data.events.find((event) => event.op?.[0] === state.program);
  return figure.root.querySelector(`[data-id="op${first?.op[1]}"]`) ?? figure.root;
}

function programTitle(data, index) {
  const { name, svg, footnote } = data.programs[index];
  const total = data.programs.length;
  const title = total > 1 ? `${name} (${index + 1} of ${total})` : name;
  return svg ? title : `${title}, as text: it is too large to draw. ${footnote}`;
}

// The ids are those of program_graph.py: op3, op3_result0, op3_block1, and op2-op3 for an edge.
function graphOf(program) {
  const parsed = new DOMParser().parseFromString(program.svg, "image/svg+xml");
  const root = document.importNode(parsed.documentElement, true);
  const width = Number(root.getAttribute("width"));
  root.style.maxWidth = `${width}px`;
  root.style.minWidth = `${width * SMALLEST_SCALE}px`;
  const parts = [...root.querySelectorAll(".node, .edge, .cluster")].map((part) => {
    const id = part.dataset.id;
    const ops = [...id.matchAll(/op(\d+)/g)].map((match) => Number(match[1]));
    return { part, id, ops, title: part.querySelector("text")?.textContent };
  });
  const frames = parts.filter(({ part }) => part.classList.contains("cluster"));

  function mark(current, skipped) {
    for (const { part, id, ops } of parts) {
      part.classList.toggle("ox-current", id === `op${current}`);
      part.classList.toggle("ox-input", id.endsWith(`-op${current}`));
      part.classList.toggle("ox-skipped", ops.some(skipped));
    }
  }

  function annotate(branches, trips) {
    for (const { part, id, ops: [op], title } of frames) {
      const decided = branches.has(op) && id.includes("_block");
      const taken = decided && id.endsWith(`_block${branches.get(op)}`);
      part.classList.toggle("ox-taken", taken);
      part.classList.toggle("ox-not-taken", decided && !taken);
      let note = trips.has(op) ? `trip ${trips.get(op).toLocaleString("en-US")}` : "";
      if (decided) note = taken ? "taken" : "not taken";
      part.querySelector("text").textContent = note ? `${title}: ${note}` : title;
    }
  }
  return { root, mark, annotate };
}

function listingOf(program) {
  const rows = program.lines.map(([op, text]) => ({ op, row: element("div", "", text) }));
  const root = element("div", "ox-listing");
  for (const { op, row } of rows) {
    if (op !== null) row.dataset.id = `op${op}`;
    root.append(row);
  }

  function mark(current, skipped) {
    for (const { op, row } of rows) {
      row.classList.toggle("ox-current", op === current);
      row.classList.toggle("ox-skipped", op !== null && skipped(op));
    }
  }
  return { root, mark };
}

// The ways to move. One row of the table gives a button and its key.

const MOVES = [
  { name: "First step", key: "Home", icon: "M4 3v10M12 3 7 8l5 5", to: () => 0 },
  { name: "Step back", key: "ArrowLeft", icon: "M10.5 3l-5 5 5 5", to: (step) => step - 1 },
  { name: "Step forward", key: "ArrowRight", icon: "M5.5 3l5 5-5 5", to: (step) => step + 1 },
  { name: "Last step", key: "End", icon: "M12 3v10M4 3l5 5-5 5", to: () => Infinity },
];

// `cursor` has the `last` step, and can `get` the step, `clamp` one, and `go` to one.
function controlsPane(cursor) {
  const buttons = MOVES.map((move) => moveButton(move, cursor));
  const slider = element("input", "ox-slider");
  Object.assign(slider, { type: "range", min: 0, max: cursor.last });
  slider.setAttribute("aria-label", "Step");
  slider.addEventListener("input", () => cursor.go(slider.valueAsNumber));
  const position = element("span", "ox-position");
  position.style.minWidth = `${`step ${cursor.last} of ${cursor.last}`.length}ch`;

  function show({ step }) {
    slider.value = step;
    position.textContent = `step ${step} of ${cursor.last}`;
    // Not `disabled`: a disabled button drops the focus, and the keys would stop working.
    MOVES.forEach((move, index) => {
      buttons[index].setAttribute("aria-disabled", cursor.clamp(move.to(step)) === step);
    });
  }
  return { root: element("div", "ox-controls", ...buttons, slider, position), show };
}

function moveButton(move, cursor) {
  const button = element("button", "ox-button");
  button.type = "button";
  button.title = `${move.name} (${move.key.replace("Arrow", "")})`;
  button.setAttribute("aria-label", move.name);
  button.innerHTML = `<svg viewBox="0 0 16 16" aria-hidden="true"><path d="${move.icon}"/></svg>`;
  button.addEventListener("click", () => cursor.go(move.to(cursor.get())));
  return button;
}

function listenToKeys(root, cursor) {
  root.tabIndex = 0;
  root.dataset.lmSuppressShortcuts = "true"; // or JupyterLab takes the keys first
  root.addEventListener("keydown", (press) => {
    const move = MOVES.find(({ key }) => key === press.key);
    if (!move || press.altKey || press.ctrlKey || press.metaKey) return;
    press.preventDefault();
    press.stopPropagation();
    cursor.go(move.to(cursor.get()));
  });
}

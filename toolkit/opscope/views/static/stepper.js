// Put the panes together. Of the model they use only get, set, on, off and save_changes.

// What the panes share. They add `ask`, `tell`, `kind` and `openTable`, and fill the lists.
function appOf(model) {
  const data = model.get("_data");
  const last = Math.max(0, data.events.length - 1);
  const clamp = (step) => Math.max(0, Math.min(step, last));
  return {
    data,
    last,
    stories: new Map(data.stories),
    step: () => clamp(model.get("step")),
    go: (step) => setTrait(model, "step", clamp(step)),
    hidden: () => new Set(model.get("hide")),
    hide(name, hidden) {
      const others = model.get("hide").filter((each) => each !== name);
      setTrait(model, "hide", hidden ? [...others, name] : others);
    },
    keys: {},
    closers: [],
    cleanups: [],
  };
}

function render({ model, el }) {
  const app = appOf(model);
  const left = together("ox-column ox-left", [sourcePane(app), tablesPane(app)]);
  const right = together("ox-column ox-right", [programPane(app), whyPane(app)]);
  const middle = together("ox-middle", [left, right]);
  // The middle takes the height that the others leave, so it is drawn last.
  const panes = [controlsPane(app), toolsPane(app), reasonPane(app), chartsPane(app), middle];
  const [controls, tools, reason, charts] = panes.map((pane) => pane.root);
  const root = widgetRoot(model, "ox-stepper", controls, tools, reason, middle.root, charts);
  root.setAttribute("role", "group");
  root.setAttribute("aria-label", "Trace stepper. Left and Right move by one step.");
  listenToKeys(root, app);
  const focus = () => root.focus({ preventScroll: true });
  // A control that was drawn anew, or hidden, has dropped the focus, and the keys with it.
  function keepFocus() {
    const focused = focusedIn(root);
    if (!focused || focused.closest("[hidden]")) focus();
  }
  app.keys.Escape = () => (app.closers.forEach((close) => close()), focus());
  root.addEventListener("click", ({ target }) => {
    if (target.dataset.value !== undefined) app.ask(target.dataset.value);
    keepFocus();
  });

  function show() {
    const hadFocus = focusedIn(root);
    const state = stateAt(app.data, app.step());
    root.classList.toggle("ox-failed", state.event?.kind === "error");
    for (const pane of panes) pane.show(state);
    root.dataset.step = state.step;
    if (hadFocus) keepFocus();
  }
  app.refresh = show;
  el.append(root);
  show();
  model.on("change:step", show);
  model.on("change:hide", show);
  // The panes have no size until the page holds them, and only then can they scroll.
  const resizing = new ResizeObserver(() => requestAnimationFrame(show));
  resizing.observe(root);
  return () => {
    resizing.disconnect();
    model.off("change:step", show);
    model.off("change:hide", show);
    app.cleanups.forEach((cleanup) => cleanup());
  };
}

export default { render };

// Put the panes together. Of the model it uses only get, set, on, off and save_changes.

function cursorOf(model, data) {
  const last = Math.max(0, data.events.length - 1);
  const clamp = (step) => Math.max(0, Math.min(step, last));
  function go(step) {
    model.set("step", clamp(step));
    model.save_changes();
  }
  return { last, clamp, go, get: () => clamp(model.get("step")) };
}

function render({ model, el }) {
  const data = model.get("_data");
  const cursor = cursorOf(model, data);
  const above = [controlsPane(cursor), reasonPane()];
  const beside = [programPane(data), scopePane(data)];
  const below = [totalsPane(data)];
  const roots = (panes) => panes.map((pane) => pane.root);
  const middle = element("div", "ox-middle", ...roots(beside));
  const root = element("div", "ox-stepper", ...roots(above), middle, ...roots(below));
  root.classList.add("tex2jax_ignore", "mathjax_ignore");
  root.setAttribute("role", "group");
  root.setAttribute("aria-label", "Trace stepper. Left and Right move by one step.");
  listenToKeys(root, cursor);

  function show() {
    const state = stateAt(data, cursor.get());
    root.dataset.kind = state.event?.kind ?? "";
    for (const pane of [...above, ...beside, ...below]) pane.show(state);
    root.dataset.step = state.step;
  }
  el.append(root);
  show();
  model.on("change:step", show);
  // The panes have no size until the page holds them, and only then can they scroll.
  const resizing = new ResizeObserver(() => requestAnimationFrame(show));
  resizing.observe(root);
  return () => {
    resizing.disconnect();
    model.off("change:step", show);
  };
}

export default { render };

// Small helpers for building elements. Strings become text nodes, so a name is never markup.

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter(Boolean));
  return made;
}

const SVG_NAMESPACE = Object.assign(element("div"), { innerHTML: "<svg></svg>" }).firstChild
  .namespaceURI;

function shape(tag, attributes, ...children) {
  const made = document.createElementNS(SVG_NAMESPACE, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function icon(path) {
  return shape("svg", { viewBox: "0 0 16 16", "aria-hidden": true }, shape("path", { d: path }));
}

function labelled(control, name, key) {
  control.setAttribute("aria-label", name);
  control.title = key ? `${name} (${key})` : name;
  return control;
}

function button(content, name, action, key) {
  const made = element("button", "ox-button", content);
  made.type = "button";
  made.addEventListener("click", action);
  return labelled(made, name, key);
}

// A button that sits in text, as a link or the triangle of a fold does.
function textButton(className, content, name, action, key) {
  return Object.assign(button(content, name, action, key), { className });
}

function grouped(number) {
  return number.toLocaleString("en-US");
}

function counted(number, noun) {
  return `${grouped(number)} ${noun}${number === 1 ? "" : "s"}`;
}

// Scroll one pane so that it shows the target. scrollIntoView would move the notebook too.
function reveal(pane, target, margin = 36) {
  const frame = pane.getBoundingClientRect();
  const box = target.getBoundingClientRect();
  const top = box.top - frame.top;
  const left = box.left - frame.left;
  if (top < margin || top + box.height > pane.clientHeight - margin) {
    pane.scrollTop += top - Math.max(0, pane.clientHeight - box.height) / 2;
  }
  if (left < 2 * margin || left + box.width > pane.clientWidth - 2 * margin) {
    pane.scrollLeft += left - Math.max(0, pane.clientWidth - box.width) / 2;
  }
}

// A titled area that scrolls on its own. Tools may join the title in the `bar`.
function framed(className, title) {
  const heading = element("div", "ox-heading", title);
  const bar = element("div", "ox-bar", heading);
  const body = element("div", "ox-scroll");
  return { heading, bar, body, root: element("section", `ox-frame ${className}`, bar, body) };
}

// The element inside `root` that has the focus, if any. The document is the wrong one to ask:
// of a widget in a shadow root, as in marimo, it sees only the element that hosts that root.
function focusedIn(root) {
  const focused = root.getRootNode().activeElement;
  return root.contains(focused) ? focused : null;
}

// A notebook ignores its own shortcuts while one types in a text box. It cannot see a box that is
// in a shadow root, so it must not hear of the keys. Those such as Ctrl+S are still its own.
function keepTypingInside(root) {
  root.addEventListener("keydown", (press) => {
    if (press.ctrlKey || press.metaKey || press.key === "Escape") return;
    if (press.target.matches("input, select")) press.stopPropagation();
  });
}

// The outermost element of a widget. It shows what a Python callback raised.
function widgetRoot(model, className, ...children) {
  const failure = element("div", "ox-failure");
  failure.setAttribute("role", "alert");
  model.on("change:_failure", () => (failure.textContent = model.get("_failure")));
  const root = element("div", `ox-view ${className}`, failure, ...children);
  root.classList.add("tex2jax_ignore", "mathjax_ignore");
  root.dataset.lmSuppressShortcuts = "true"; // or JupyterLab takes the keys first
  keepTypingInside(root);
  return root;
}

function setTrait(model, name, value) {
  model.set(name, value);
  model.save_changes();
}

// The pane that tells a value's story.

/** @import { App } from "./app.js" */
/** @import { Pane } from "./panes.js" */
import { button, element, textButton } from "./dom.js";
import { withLinks } from "./links.js";
import { framed } from "./panes.js";

/** @type {(app: App) => Pane} */
export function whyPane(app) {
  const { root, heading, bar, body } = framed("ox-why");
  let shown = app.story;

  function close() {
    app.story = null;
    show();
  }
  bar.append(button("Close", "Close the story", close, "Escape"));
  app.closers.push(close);
  app.keys.w = () => {
    const name = app.data.events.at(app.step())?.value ?? null;
    if (name !== null) app.ask(name);
  };

  /** @param {string} line */
  function storyLine(line) {
    const [, step, rest] = line.match(/^ {2}step (\d+)(:.*)$/s) ?? [];
    if (!step) return element("div", line.startsWith(" ") ? "" : "ox-subject", line.trim());
    const go = () => app.go(Number(step));
    const link = textButton("ox-link", `step ${step}`, `Go to step ${step}`, go);
    return element("div", "", link, ...withLinks(app, rest));
  }

  function show() {
    root.hidden = !app.story;
    // A story is the same at every step, and keeps its place while one follows its links.
    if (!app.story || app.story === shown) return;
    shown = app.story;
    heading.textContent = shown.title;
    body.replaceChildren(...shown.lines.map(storyLine));
    body.scrollTop = 0;
  }
  return { root, show };
}

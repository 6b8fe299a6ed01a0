// The first row of controls: one step at a time, play, and the slider.

/** @import { App } from "./app.js" */
/** @import { Pane } from "./panes.js" */
/** @import { State } from "./state.js" */
import { button, element, icon, labelled, textButton } from "./dom.js";
import { timelineMarks } from "./flaws.js";
import { neighbour, settled } from "./moves.js";
import { together } from "./panes.js";

const PLAY_MILLISECONDS = 800;
const ICONS = {
  first: "M4 3v10M12 3 7 8l5 5",
  back: "M10.5 3l-5 5 5 5",
  forward: "M5.5 3l5 5-5 5",
  last: "M12 3v10M4 3l5 5-5 5",
  play: "M5 3l8 5-8 5z",
  pause: "M5.5 3v10M10.5 3v10",
};

/** @type {(app: App) => Pane} */
export function controlsPane(app) {
  return together("ox-controls", [
    mover(app, "first", "First step", "Home", () => settled(app, 0)),
    mover(app, "back", "Step back", "ArrowLeft", () => neighbour(app, -1)),
    player(app),
    mover(app, "forward", "Step forward", "ArrowRight", () => neighbour(app, 1)),
    mover(app, "last", "Last step", "End", () => settled(app, app.last, -1)),
    stepSlider(app),
  ]);
}

/** @typedef {keyof typeof ICONS} Icon */

// A button, and a key, that go to the step that `to` returns.
/** @type {(app: App, picture: Icon, name: string, key: string, to: () => number) => Pane} */
export function mover(app, picture, name, key, to) {
  app.keys[key] = () => app.go(to());
  const hint = /^[A-Z]$/.test(key) ? `Shift+${key}` : key.replace("Arrow", "");
  const root = button(icon(ICONS[picture]), name, app.keys[key], hint);
  // Not `disabled`: a disabled button drops the focus, and the keys would stop working.
  return { root, show: ({ step }) => root.setAttribute("aria-disabled", String(to() === step)) };
}

/** @type {(app: App) => Pane} */
function player(app) {
  const picture = icon(ICONS.play);
  const root = button(picture, "Play", toggle, "p");
  /** @type {number | undefined} */
  let timer;

  /** @param {boolean} playing */
  function set(playing) {
    clearInterval(timer);
    timer = playing ? setInterval(advance, PLAY_MILLISECONDS) : undefined;
    picture.children[0].setAttribute("d", playing ? ICONS.pause : ICONS.play);
    labelled(root, playing ? "Pause" : "Play", "p");
  }
  function atTheEnd() {
    return neighbour(app, 1) === app.step();
  }
  function advance() {
    app.go(neighbour(app, 1));
    if (atTheEnd()) set(false);
  }
  function toggle() {
    const starting = timer === undefined;
    if (starting && atTheEnd()) app.go(settled(app, 0));
    set(starting);
  }
  app.keys.p = app.keys[" "] = toggle;
  app.cleanups.push(() => set(false));
  return { root };
}

/** @type {(app: App) => Pane} */
function stepSlider(app) {
  const slider = labelled(element("input", "ox-slider"), "Step");
  Object.assign(slider, { type: "range", min: 0, max: app.last });
  slider.addEventListener("input", () => {
    app.go(settled(app, slider.valueAsNumber));
    slider.valueAsNumber = app.step();
  });
  const position = element("span", "ox-position");
  position.style.minWidth = `${`step ${app.last} of 0–${app.last}`.length}ch`;

  /** @param {State} state */
  function show({ step }) {
    slider.valueAsNumber = step;
    position.textContent = `step ${step} of 0–${app.last}`;
  }
  const track = element("div", "ox-track", timelineMarks(app), slider);
  return { root: element("div", "ox-sliding", track, position, haltButton(app)), show };
}

// Wherever one steps to, this says that the run did not reach its end.
/** @param {App} app */
function haltButton(app) {
  const { halt, events } = app.data;
  if (halt === null) return null;
  const how = events[halt].kind === "error" ? "failed" : "stopped";
  const go = () => app.go(halt);
  return textButton(`ox-halt ox-${how}-run`, `${how} at ${halt}`, `Go to where the run ${how}`, go);
}

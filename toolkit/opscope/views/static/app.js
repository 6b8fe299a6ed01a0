// What the panes of one stepper share: the trace, and what the user has chosen to see of it.
// One pane never calls another. It changes a choice here, and then all panes are shown again.

/** @import { Trace } from "#trace" */
/** @import { Model } from "./widget.js" */

/** @typedef {{ _data: Trace, _failure: string, step: number, hide: string[] }} Traits */
/** @typedef {"scopes" | "time" | "memory" | "copies"} TableName */

export class App {
  /**
   * What each key does. A pane adds its own.
   * @type {Record<string, () => void>}
   */
  keys = {};
  /**
   * Escape calls these.
   * @type {(() => void)[]}
   */
  closers = [];
  /**
   * These are called when the stepper leaves the page.
   * @type {(() => void)[]}
   */
  cleanups = [];
  /**
   * The story that is open, if one is.
   * @type {{ title: string, lines: string[] } | null}
   */
  story = null;
  /** @type {TableName} */
  table = "scopes";
  /** The kind of event that N leads to. */
  kind = "";

  /**
   * @param {Model<Traits>} model It holds the choices that Python sees too: `step` and `hide`.
   * @param {() => void} refresh Shows all panes again. A change in the model does that by itself.
   */
  constructor(model, refresh) {
    this.model = model;
    this.refresh = refresh;
    this.data = model.get("_data");
    this.last = Math.max(0, this.data.events.length - 1);
    this.stories = new Map(this.data.stories);
  }

  step() {
    return this.#clamp(this.model.get("step"));
  }

  /** @param {number} step */
  go(step) {
    this.model.set("step", this.#clamp(step));
    this.model.save_changes();
  }

  /** @param {number} step */
  #clamp(step) {
    return Math.max(0, Math.min(step, this.last));
  }

  // The kinds of event, and the panes, that the filter leaves out.
  hidden() {
    return new Set(this.model.get("hide"));
  }

  /** @type {(name: string, hidden: boolean) => void} */
  hide(name, hidden) {
    const others = this.model.get("hide").filter((each) => each !== name);
    this.model.set("hide", hidden ? [...others, name] : others);
    this.model.save_changes();
  }

  /** @type {(name: TableName, step?: number) => void} */
  openTable(name, step = this.step()) {
    this.table = name;
    this.go(step);
    this.refresh();
  }

  /** @type {(title: string, lines: string[]) => void} */
  tell(title, lines) {
    this.story = { title, lines };
    this.refresh();
  }

  // Tell the story of a value.
  /** @param {string} name */
  ask(name) {
    const lines = this.stories.get(name);
    if (lines) this.tell(`why(${JSON.stringify(name)})`, lines);
  }
}

// The panes of text: the reason, the scopes and the totals.

const NAMES_LENGTH = 64;

function reasonPane() {
  const root = element("div", "ox-reason");
  root.setAttribute("aria-live", "polite");

  function show({ event }) {
    if (!event) return root.replaceChildren("Nothing was recorded.");
    const trips = event.trips.map((trip) => `trip ${trip.toLocaleString("en-US")}`).join(" › ");
    const badges = [element("span", "ox-kind", event.kind), element("span", "ox-trip", trips)];
    const rejected = event.rejected.join("; ");
    const words = [
      element("div", "ox-sentence", event.reason),
      rejected && element("div", "ox-rejected", element("b", "", "Rejected: "), rejected),
    ];
    root.replaceChildren(element("div", "ox-badges", ...badges), element("div", "", ...words));
  }
  return { root, show };
}

function scopePane(data) {
  const { root, body } = framed("ox-scopes", "scopes");

  function show(state) {
    const holders = holdersOf(state);
    const boxes = data.scopes.map((scope, index) => scopeBox(scope, index, state, holders));
    data.scopes.forEach(({ parent }, index) => boxes[parent]?.append(boxes[index]));
    const scrolled = body.scrollTop;
    body.replaceChildren(boxes[0]);
    body.scrollTop = scrolled;
    const changed = body.querySelector(".ox-made") ?? body.querySelector(".ox-freed");
    if (changed) reveal(body, changed, 8);
  }
  return { root, show };
}

function scopeBox(scope, index, state, holders) {
  const box = element("div", "ox-scope", element("div", "ox-scope-name", scope.name));
  const empty = [];
  for (const [name, content] of state.variables[index]) {
    const before = state.before[index];
    if (content) {
      const others = (holders.get(content.buffer) ?? [])
        .filter((holder) => holder.scope !== index || holder.name !== name)
        .map((holder) => holder.name);
      box.append(variableRow(name, content, before.has(name) ? "made" : "", others));
    } else if (before.get(name)) {
      // A share hands the content to another variable, so nothing is released.
      const change = state.event.kind === "share" ? "moved" : "freed";
      box.append(variableRow(name, before.get(name), change, []));
    } else {
      empty.push(name);
    }
  }
  if (empty.length) box.append(element("div", "ox-empty", `empty: ${someNames(empty)}`));
  return box;
}

// `change` is "made", "freed", "moved" or nothing.
function variableRow(name, content, change, others) {
  const preview = element("span", "ox-preview", content.preview);
  const isScalar = content.type.endsWith("[]");
  const head = element(
    "div",
    "",
    element("b", "ox-name", `%${name}`),
    element("span", "ox-type", content.type),
    isScalar && preview,
    element("span", "ox-place", content.place),
  );
  const tail = element(
    "div",
    "",
    !isScalar && preview,
    others.length && element("span", "ox-shares", `shares a buffer with ${someNames(others)}`),
    change && element("span", "ox-change", change),
  );
  return element("div", change ? `ox-variable ox-${change}` : "ox-variable", head, tail);
}

// As many names as fit in about two lines, and always the first.
function someNames(names) {
  let length = 0;
  const over = names.findIndex((name) => (length += name.length + 3) > NAMES_LENGTH);
  const shown = over < 0 ? names : names.slice(0, Math.max(1, over));
  const more = names.length - shown.length;
  return shown.map((name) => `%${name}`).join(", ") + (more ? ` and ${more} more` : "");
}

function totalsPane(data) {
  const live = element("span", "ox-live");
  const totals = element("span", "ox-totals", element("b", "", "Whole run: "), data.totals);

  function show({ event }) {
    const places = (event?.live ?? []).filter(([, bytes]) => bytes > 0);
    const sizes = places.map(([place, bytes]) => `${counted(bytes, "byte")} on ${place}`);
    live.replaceChildren(element("b", "", "Live now: "), sizes.join(", ") || "0 bytes");
  }
  return { root: element("div", "ox-footer", live, totals), show };
}

// The panes of text: the reason, the scopes and the totals.

const MAX_NAMES = 12;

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
      box.append(variableRow(name, before.get(name), "freed", []));
    } else {
      empty.push(name);
    }
  }
  if (empty.length) box.append(element("div", "ox-empty", `empty: ${someNames(empty)}`));
  return box;
}

function variableRow(name, content, change, others) {
  const head = element(
    "div",
    "ox-variable-head",
    element("b", "ox-name", `%${name}`),
    element("span", "ox-type", content.type),
    element("span", "ox-place", content.place),
  );
  const tail = element(
    "div",
    "ox-variable-tail",
    element("span", "ox-preview", content.preview),
    others.length && element("span", "ox-shares", `shares a buffer with ${someNames(others)}`),
    change && element("span", "ox-change", change === "made" ? "set" : "emptied"),
  );
  return element("div", change ? `ox-variable ox-${change}` : "ox-variable", head, tail);
}

function someNames(names) {
  const shown = names.slice(0, MAX_NAMES).map((name) => `%${name}`);
  const more = names.length - shown.length;
  return shown.join(", ") + (more ? ` and ${more} more` : "");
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

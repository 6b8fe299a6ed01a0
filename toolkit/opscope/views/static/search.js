// Find ops by their text. It is also how the keyboard reaches any op, and any value's story.

// `host` has the `program` on show, and can `find` an op's element, `visit` an op and `reveal` one.
function searchBox(app, host) {
  const input = labelled(element("input", "ox-search"), "Find an op or a value", "/");
  Object.assign(input, { type: "search", placeholder: "find" });
  const tally = element("span", "ox-tally");
  const chosen = () => matches[index];
  const explain = () => app.ask(host.program().ops[chosen()].value);
  const actions = element(
    "div",
    "ox-pair",
    button("go", "Go to the op that was found", () => host.visit(chosen())),
    button("why", "Why the value that was found", explain),
  );
  let [matches, index, marked, searched] = [[], 0, [], null];

  function search() {
    const wanted = input.value.trim().toLowerCase();
    searched = host.program();
    const lines = wanted ? searched.lines : [];
    matches = lines.flatMap(([op, text]) =>
      op !== null && text.toLowerCase().includes(wanted) ? [op] : [],
    );
    index = 0;
  }

  function mark() {
    if (searched !== host.program()) search();
    for (const part of marked) part.classList.remove("ox-match", "ox-found");
    marked = matches.map(host.find).filter(Boolean);
    for (const part of marked) part.classList.add("ox-match");
    if (matches.length) host.find(chosen())?.classList.add("ox-found");
    const place = matches.length ? `${index + 1} of ${grouped(matches.length)}` : "none";
    tally.textContent = input.value.trim() && place;
    actions.hidden = !matches.length;
  }

  function turnTo(next) {
    index = matches.length && (next + matches.length) % matches.length;
    mark();
    if (matches.length) host.reveal(chosen());
  }
  input.addEventListener("input", () => (search(), turnTo(0)));
  input.addEventListener("keydown", (press) => {
    if (press.key !== "Enter") return;
    press.stopPropagation();
    turnTo(index + (press.shiftKey ? -1 : 1));
  });
  app.keys["/"] = () => input.focus();
  app.closers.push(() => input.value && ((input.value = ""), search(), mark()));
  return { root: element("div", "ox-finder", input, tally, actions), mark };
}

// The pane that shows the user's Python, with the current line lit.

const WORDS = /(#.*|"[^"]*"|'[^']*'|\.?[\p{L}_][\p{L}\p{N}_]*)/u;
const KEYWORDS = /^(def|return|if|elif|else|while|for|in|break|continue|with|and|or|not|lambda)$/;
const SOURCE_ROWS = 12;

function sourcePane(app) {
  const { excerpts, events } = app.data;
  const { root, heading, body } = framed("ox-source", "");
  // As tall as the excerpt with the most steps, so that the panes hold still while stepping.
  const uses = excerpts.map(() => 0);
  for (const { source } of events) if (source) uses[source[0]]++;
  const rows = Math.max(5, excerpts[uses.indexOf(Math.max(...uses))]?.lines.length ?? 0);
  body.style.setProperty("--rows", Math.min(rows, SOURCE_ROWS));
  let shown = null;

  function word(text) {
    if (text.startsWith("#")) return element("span", "ox-faint", text);
    return KEYWORDS.test(text) ? element("b", "", text) : valueLink(app, text, text);
  }

  function row(index, number, text) {
    const code = element("span", "", ...text.trimStart().split(WORDS).map(word));
    // As padding, so that a line that wraps stays indented.
    const indent = text.match(/^\s*/)[0].replaceAll("\t", "    ").length;
    code.style.paddingLeft = `${indent + 2}ch`;
    const made = element("div", "ox-line", element("span", "ox-number", String(number)), code);
    made.addEventListener("click", (click) => {
      if (click.target.dataset.value) return;
      const isHere = ({ source }) => source?.[0] === index && source[1] === number;
      const later = events.findIndex((event, step) => step > app.step() && isHere(event));
      const step = later < 0 ? events.findIndex(isHere) : later;
      if (step >= 0) app.go(settled(app, step));
    });
    return made;
  }

  function show({ event, source }) {
    root.hidden = !excerpts.length || app.hidden().has("source");
    if (root.hidden) return;
    const [excerpt, number] = source ?? [0];
    const { title, first, lines } = excerpts[excerpt];
    if (shown !== excerpt) body.replaceChildren(...lines.map((x, n) => row(excerpt, first + n, x)));
    shown = excerpt;
    heading.textContent = title ? `Python: ${title}` : "Python";
    body.querySelector(".ox-here, .ox-lately")?.classList.remove("ox-here", "ox-lately");
    // The ops of a loaded program have no line. The line that called it then stays marked.
    const here = body.children[number - first];
    here?.classList.add(event.source ? "ox-here" : "ox-lately");
    if (here) reveal(body, here, 4);
  }
  return { root, show };
}

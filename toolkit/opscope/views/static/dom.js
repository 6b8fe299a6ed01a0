// Small helpers for building elements. Strings become text nodes, so a name is never markup.

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter(Boolean));
  return made;
}

function counted(number, noun) {
  return `${number.toLocaleString("en-US")} ${noun}${number === 1 ? "" : "s"}`;
}

// Scroll one pane so that it shows the target. scrollIntoView would move the notebook too.
function reveal(pane, target, margin = 36) {
  const frame = pane.getBoundingClientRect();
  const box = target.getBoundingClientRect();
  const top = box.top - frame.top;
  const left = box.left - frame.left;
  if (top < margin || top + box.height > pane.clientHeight - margin) {
    pane.scrollTop += top - (pane.clientHeight - box.height) / 2;
  }
  if (left < 2 * margin || left + box.width > pane.clientWidth - 2 * margin) {
    pane.scrollLeft += left - Math.max(0, pane.clientWidth - box.width) / 2;
  }
}

// A titled area that scrolls on its own.
function framed(className, title) {
  const heading = element("div", "ox-heading", title);
  const body = element("div", "ox-scroll");
  return { heading, body, root: element("section", `ox-frame ${className}`, heading, body) };
}

// A saved page has no kernel. This stands in for the widget's model.

function pageModel(traits) {
  const changes = new EventTarget();
  return {
    get: (name) => traits[name],
    set(name, value) {
      traits[name] = value;
      changes.dispatchEvent(new Event(`change:${name}`));
    },
    on: (name, listener) => changes.addEventListener(name, listener),
    off: (name, listener) => changes.removeEventListener(name, listener),
    save_changes() {},
  };
}

const recorded = JSON.parse(document.getElementById("trace").textContent);
const main = document.querySelector("main");
render({ model: pageModel({ _data: recorded, step: 0, hide: [] }), el: main });
main.firstElementChild.focus();

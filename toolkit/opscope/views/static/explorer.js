// The scope explorer's controls. Python does the lookup, and sends its picture as escaped HTML.

function render({ model, el }) {
  const choices = model.get("_choices");
  const chooser = (trait) => element("select", "", ...choices[trait].map((x) => new Option(x, x)));
  const controls = {
    name: labelled(Object.assign(element("input"), { placeholder: "a name" }), "Name"),
    start: labelled(chooser("start"), "Start"),
    method: labelled(chooser("method"), "Method"),
  };
  for (const [trait, control] of Object.entries(controls)) {
    const show = () => control.value !== model.get(trait) && (control.value = model.get(trait));
    control.addEventListener("input", () => setTrait(model, trait, control.value));
    model.on(`change:${trait}`, show);
    show();
  }
  const picture = element("div", "ox-lookup");
  picture.setAttribute("aria-live", "polite");
  const draw = () => (picture.innerHTML = model.get("_html"));
  model.on("change:_html", draw);
  draw();
  const { name, start, method } = controls;
  const row = element("div", "ox-question", "Look up", name, "from scope", start, "with", method);
  el.append(widgetRoot(model, "ox-explorer", row, picture));
}

export default { render };

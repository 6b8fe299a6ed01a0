// Live bytes over time: one chart for each place, on one scale, with its peak and this step marked.

function memoryPane(app) {
  const { peaks, totals } = app.data;
  const top = Math.max(1, ...peaks.map(([, bytes]) => bytes));
  const charts = together("ox-memory", peaks.map(([place, peak]) => chart(app, place, peak, top)));
  const whole = element("div", "ox-totals", element("b", "", "Whole run: "), totals);

  function show(state) {
    charts.root.hidden = app.hidden().has("memory");
    charts.show(state);
  }
  return { root: element("div", "ox-footer", charts.root, whole), show };
}

function chart(app, place, peak, top) {
  const levels = app.data.events.map(({ live }) => new Map(live).get(place) ?? 0);
  const across = (step) => `${(100 * (step + 0.5)) / levels.length}%`;
  const height = (bytes) => (100 * (1 - bytes / top)).toFixed(1);
  const corners = levels.map((bytes, step) =>
    bytes === levels[step - 1] ? "" : `H${step}V${height(bytes)}`,
  );
  const area = shape("path", { d: `M0 100${corners.join("")}H${levels.length}V100Z` });
  const frame = { viewBox: `0 0 ${levels.length} 100`, preserveAspectRatio: "none" };
  const cursor = element("div", "ox-cursor");
  const plot = element("div", "ox-plot", shape("svg", frame, area), cursor);
  plot.addEventListener("click", (click) => {
    const box = plot.getBoundingClientRect();
    const step = Math.floor(((click.clientX - box.left) / box.width) * levels.length);
    app.go(settled(app, step));
  });

  // The peak may fall in a trip that was left out, or in the middle of a step.
  const at = levels.indexOf(peak);
  const words = `peak ${counted(peak, "byte")}`;
  let label = element("span", "ox-peak", `${words}, between the steps shown`);
  if (at >= 0) {
    label = button(`▼ ${words}`, `Go to the peak on ${place}`, () => app.go(at));
    label.className = "ox-peak ox-link";
    const mark = plot.appendChild(element("div", "ox-peak-mark", "▼"));
    Object.assign(mark.style, { left: across(at), top: `${height(peak)}%` });
  }
  const live = element("span", "ox-live");

  function show({ step }) {
    cursor.style.left = across(step);
    live.textContent = `${counted(levels[step], "byte")} live`;
  }
  const name = element("div", "ox-chart-name", element("b", "", place), live);
  return { root: element("div", "ox-chart", name, plot, label), show };
}

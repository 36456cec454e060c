// Draws the server's charts with Plotly, in the colours of the page. One that is out of sight waits until it is not.

import { ask, change, view } from "./address.js";

let library;
export const plotly = () => {
  library ??= new Promise((resolve, reject) => {
    const onload = () => resolve(window.Plotly);
    document.head.append(
      Object.assign(document.createElement("script"), { src: "static/plotly.js", onload, onerror: reject }),
    );
  });
  return library;
};

const charts = new WeakMap();
const inSight = new WeakSet();
const outdated = new WeakSet();
const sight = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      inSight[isIntersecting ? "add" : "delete"](target);
      if (!target.isConnected) sight.unobserve(target);
      else draw(target);
    }
  },
  { rootMargin: "100px" },
);

export function show(element, chart) {
  charts.set(element, chart);
  outdated.add(element);
  sight.observe(element);
  return draw(element);
}

function redrawAll() {
  for (const element of document.querySelectorAll("[data-chart]")) show(element, charts.get(element));
}
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redrawAll);
addEventListener("resize", redrawAll);

function themed(layout, element) {
  const colour = (name) => getComputedStyle(element).getPropertyValue(name);
  const axis = { gridcolor: colour("--rule"), zeroline: false, exponentformat: "e" };
  return {
    font: { family: "system-ui, sans-serif", size: 12, color: colour("--muted") },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    width: element.clientWidth,
    height: element.clientHeight,
    margin: { t: 4, r: 12, b: 42, l: 62 },
    showlegend: false,
    hovermode: "closest",
    ...layout,
    xaxis: { ...axis, ...layout.xaxis },
    yaxis: { ...axis, ...layout.yaxis },
  };
}

async function draw(element) {
  if (!inSight.has(element) || !outdated.delete(element)) return;
  const Plotly = await plotly();
  const { data, layout } = charts.get(element);
  const isNew = !element.data;
  await Plotly.react(element, data, themed(layout, element), { displayModeBar: false, doubleClick: "autosize" });
  if (isNew) listen(element);
}

function listen(element) {
  element.on("plotly_click", ({ points: [point] }) => {
    const link = point.customdata ?? point.data.meta;
    if (link) location.hash = link;
  });
  element.on("plotly_selected", async (selected) => {
    if (!selected?.range) return;
    const box = [...selected.range.x, ...selected.range.y];
    const answer = await ask("brush", { view: view(), box });
    if (answer.ok) change("filter", [await answer.text()]);
    window.Plotly.relayout(element, { selections: [] });
  });
}

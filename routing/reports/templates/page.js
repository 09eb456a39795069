const hidden = new Set();
const views = new Map();

// A chart's specification without the hidden policies, and without what the page itself shows.
function adapted(part) {
  if (Array.isArray(part)) {
    const own = item => item?.mark && /^(captions|clock)/.test(item.name);
    return part.filter(item => !hidden.has(item?.policy) && !own(item)).map(adapted);
  }
  if (part === null || typeof part !== "object") return part;
  const copy = Object.fromEntries(Object.entries(part).map(([key, value]) => [key, adapted(value)]));
  return part.field === "policy" && part.legend ? { ...copy, legend: null } : copy;
}

async function draw(id) {
  const figure = document.getElementById(id), holder = figure.querySelector(".chart");
  const { title, ...chart } = adapted(CHARTS[id]);
  const before = views.get(id), bindings = figure.querySelector(".bindings");
  chart.width = holder.clientWidth;
  chart.autosize = { type: "fit-x", contains: "padding" };
  if (bindings) {
    fitMap(chart, before?.view);
    bindings.replaceChildren();
  }
  before?.finalize();
  const config = { background: null, legend: { orient: "bottom", columns: chart.width < 500 ? 2 : 0 } };
  const options = { actions: false, renderer: "svg", config, bind: bindings ?? undefined };
  const drawn = await vegaEmbed(holder, chart, options);
  views.set(id, drawn);
  if (bindings) {
    const show = () => showFrame(figure, CHARTS[id], drawn.view);
    drawn.view.addSignalListener("frame", show);
    show();
  }
}

// A map keeps its proportions at any width, and its slider's and menu's values when it is redrawn.
function fitMap(chart, earlier) {
  const [width, height] = chart.usermeta.map;
  const scale = Math.min(chart.width / width, 560 / height);
  chart.height = Math.max(Math.round(height * scale), 240);
  chart.padding = 0;
  for (const parameter of chart.params) {
    if (parameter.name === "view") {
      parameter.value = { width: chart.width / scale, height: chart.height / scale, pixels: chart.width };
    } else if (earlier && parameter.bind?.input) {
      parameter.value = earlier.signal(parameter.name);
    }
  }
}

// The slider's time, and a line for each route, which opens to show all of it.
function showFrame(figure, chart, view) {
  const frame = view.signal("frame"), list = figure.querySelector(".captions");
  figure.querySelector("output").textContent = view.signal("frames")[frame];
  const source = chart.layer.find(layer => layer.name?.startsWith("captions"))?.data;
  const captions = source ? source.values ?? chart.datasets[source.name] : [];
  const open = new Set([...list.querySelectorAll("[open]")].map(line => line.dataset.policy));
  const current = captions.filter(({ policy, facts }) => facts[frame] && !hidden.has(policy));
  list.replaceChildren(...current.map(({ policy, facts, route }) => {
    const line = document.createElement("details"), summary = document.createElement("summary");
    const button = [...document.querySelectorAll(".legend button")].find(b => b.value === policy);
    summary.append(button.firstChild.cloneNode(), `${policy} (${facts[frame]})${route && ": "}${route}`);
    line.append(summary);
    line.dataset.policy = policy;
    line.open = open.has(policy);
    return line;
  }));
}

let drawing = Promise.resolve(), drawnWidth;
function drawAll() {
  drawnWidth = document.body.clientWidth;
  drawing = drawing.then(async () => {
    document.body.ariaBusy = "true";
    await Promise.all(Object.keys(CHARTS).map(draw));
    document.body.ariaBusy = "false";
  });
}

const buttons = [...document.querySelectorAll(".legend button")];
for (const button of buttons) {
  button.onclick = () => {
    hidden.delete(button.value) || hidden.add(button.value);
    for (const other of buttons) other.ariaPressed = !hidden.has(other.value);
    drawAll();
  };
}

// The point of a route that is nearest to the centre, so that zooming keeps a route in view.
function findZoomAnchor(svg, box) {
  const centre = { x: box.x + box.width / 2, y: box.y + box.height / 2 };
  const points = [...svg.querySelectorAll(".mark-line path")].flatMap(path => {
    const length = path.getTotalLength(), matrix = path.getScreenCTM();
    if (!length) return [];
    return Array.from({ length: 101 }, (_, step) =>
      path.getPointAtLength(length * step / 100).matrixTransform(matrix));
  });
  const visible = points.filter(({ x, y }) => x > box.left && x < box.right && y > box.top && y < box.bottom);
  const getDistance = point => Math.hypot(point.x - centre.x, point.y - centre.y);
  return visible.sort((first, second) => getDistance(first) - getDistance(second))[0] ?? centre;
}
for (const button of document.querySelectorAll(".zoom button")) {
  button.onclick = () => {
    const svg = button.closest("figure").querySelector("svg"), box = svg.getBoundingClientRect();
    const anchor = findZoomAnchor(svg, box);
    const position = { clientX: anchor.x, clientY: anchor.y };
    const wheel = new WheelEvent("wheel", { deltaY: +button.value, bubbles: true, ...position });
    svg.querySelector("path.background").dispatchEvent(wheel);
  };
}
let resizing;
addEventListener("resize", () => {
  clearTimeout(resizing);
  resizing = setTimeout(() => document.body.clientWidth === drawnWidth || drawAll(), 150);
});
addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll(".more, .captions details")) details.open = true;
});
drawAll();

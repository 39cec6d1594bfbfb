// Wafer maps on a canvas with one pixel a die, which the browser scales. Any number of dies costs one paint.

import { all, call, element, isDark } from "./dom.js";
import { showFinding } from "./panels.js";
import { zoomable } from "./zoom.js";

// After Okabe and Ito's colours, which colour-blind readers can tell apart, and with a wine red.
const FAILING = ["#e06a0b", "#1680c2", "#cc79a7", "#6cc3f0", "#e6b400", "#009e73", isDark() ? "#ffffff" : "#111111", "#9c2a62"];
const [PASSING, OTHER, DIMMED] = isDark() ? ["#333c47", "#8c98a5", "#4a5562"] : ["#dde2e7", "#6b7580", "#c3cad2"];
const STREET_PITCH = 7;

const key = ({ label, passed }) => `${passed} ${label}`;
const percent = (value) => `${value.toFixed(value > 99.95 && value < 100 ? 3 : 1)} %`;

/** Every outcome on these maps, with its dies and colour, passing ones first and then by loss. */
function outcomesOf(maps) {
  const totals = new Map();
  for (const outcome of maps.flatMap((map) => map.outcomes)) {
    totals.set(key(outcome), { ...outcome, dies: outcome.dies + (totals.get(key(outcome))?.dies ?? 0) });
  }
  const ranked = [...totals].sort(([, a], [, b]) => b.passed - a.passed || b.dies - a.dies);
  // A bin's number picks its colour, so that it stays from wafer to wafer. In a clash the larger loss keeps it.
  const free = new Set(FAILING);
  for (const [, outcome] of ranked) {
    const own = FAILING[outcome.bin % FAILING.length];
    outcome.colour = outcome.passed ? PASSING : free.delete(own) && own;
  }
  const spare = [...free];
  for (const [, outcome] of ranked) outcome.colour ||= spare.shift() ?? OTHER;
  return new Map(ranked);
}

function paint(canvas, map, outcomes, only) {
  const colours = map.outcomes.map((outcome) => {
    const { colour, passed } = outcomes.get(key(outcome));
    const hex = !only ? colour : key(outcome) !== only ? (passed ? PASSING : DIMMED) : passed ? FAILING[1] : colour;
    return [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16)).concat(255);
  });
  Object.assign(canvas, { width: map.cells[0].length, height: map.cells.length });
  const image = new ImageData(canvas.width, canvas.height);
  map.cells.forEach((row, y) => row.forEach((cell, x) => cell && image.data.set(colours[cell - 1], 4 * (y * row.length + x))));
  canvas.getContext("2d").putImageData(image, 0, 0);
}

/** Paint the maps, and give the legend's buttons, each of which singles out its bin. */
function drawn(maps, canvases) {
  const outcomes = outcomesOf(maps);
  const repaint = (only) => maps.forEach((map, index) => paint(canvases[index], map, outcomes, only));
  repaint();
  return [...outcomes].map(([name, { label, dies, colour }]) => {
    const swatch = element("i");
    swatch.style.background = colour;
    const button = element("button", { ariaPressed: "false", title: "Show only this bin" }, swatch, label);
    button.append(element("span", { className: "faint number" }, dies.toLocaleString("en")));
    button.onclick = () => {
      const chosen = button.ariaPressed === "false";
      for (const other of all("button", button.parentNode)) other.ariaPressed = String(chosen && other === button);
      repaint(chosen && name);
    };
    return button;
  });
}

function gallery(box, maps) {
  const groups = Map.groupBy(maps, (map) => [map.product, map.stage].filter(Boolean).join(" · "));
  for (const [title, members] of groups) {
    const canvases = members.map((map) => element("canvas", { className: map.whole ? "dies" : "dies partial" }));
    const tiles = members.map((map, index) => {
      const place = ["lot", "wafer", "stage", "product"].filter((name) => map[name]).map((name) => [name, map[name]]);
      const href = `/wafer?${new URLSearchParams(place)}`;
      return element("a", { href }, canvases[index], element("b", {}, percent(map.yield_pct)), map.wafer ?? "unnamed");
    });
    box.append(
      element("h2", {}, `Wafers · ${title}`),
      element("div", { className: members.length > 8 ? "wafers" : "wafers few" }, ...tiles),
      element("div", { className: "legend" }, ...drawn(members, canvases)),
    );
  }
}

function explorer(card, [map]) {
  const [view, sheet, readout] = [".window", ".sheet", ".readout"].map((name) => card.querySelector(name));
  const [columns, rows] = [map.cells[0].length, map.cells.length];
  const canvas = element("canvas", { className: "dies" });
  const streets = element("div", { className: "streets" });
  const marker = element("div", { className: "chosen", hidden: true });
  const cellSize = { width: `${100 / columns}%`, height: `${100 / rows}%` };
  streets.style.backgroundSize = `${cellSize.width} ${cellSize.height}`;
  sheet.append(canvas, streets, marker);
  card.querySelector(".legend").append(...drawn([map], [canvas]));
  zoomable(card, map.whole ? 1 : columns / rows, Math.max(4, columns / 10), (width) => (streets.hidden = width / columns < STREET_PITCH));

  const scope = { ...JSON.parse(card.dataset.scope), lots: map.lot, wafers: map.wafer, stage: map.stage };
  const whole = `${map.dies.toLocaleString("en")} dies · ${percent(map.yield_pct)} yield · ${map.stage}`;
  const outcomeAt = ([column, row]) => map.outcomes[map.cells[row]?.[column] - 1];
  const describe = (at) => (at && outcomeAt(at) ? `x ${map.x + at[0]}, y ${map.y + at[1]} · ${outcomeAt(at).label}` : whole);
  const under = ({ clientX, clientY }) => {
    const { x, y, width, height } = canvas.getBoundingClientRect();
    return [Math.floor(((clientX - x) / width) * columns), Math.floor(((clientY - y) / height) * rows)];
  };
  let chosen, waiting;

  function choose(at, delay = 0) {
    if (!outcomeAt(at)) return;
    chosen = at;
    const [x, y] = [map.x + at[0], map.y + at[1]];
    Object.assign(marker.style, cellSize, { left: `${(100 * at[0]) / columns}%`, top: `${(100 * at[1]) / rows}%` });
    marker.hidden = false;
    marker.scrollIntoView({ block: "nearest", inline: "nearest" });
    readout.textContent = describe(at);
    const explain = Object.assign(document.getElementById("explain-die"), { hidden: false });
    explain.dataset.ask = `${outcomeAt(at).passed ? "Was" : "Why did"} die x ${x}, y ${y} on ${card.dataset.place} ${outcomeAt(at).passed ? "an outlier" : "fail"}?`;
    clearTimeout(waiting);
    waiting = setTimeout(() => {
      history.replaceState(null, "", `#${x},${y}`);
      const columns = ["test", "pin", "value", "low", "high", "robust_sigmas", "passed"];
      showFinding(document.getElementById("die"), "die_readings", { arguments: { ...scope, x, y }, show: ["lead", "rows"], columns });
    }, delay);
  }

  canvas.onmousemove = (event) => (readout.textContent = describe(under(event)));
  canvas.onmouseleave = () => (readout.textContent = whole);
  canvas.onclick = (event) => choose(under(event));
  view.onkeydown = (event) => {
    const step = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
    if (!step) return;
    event.preventDefault();
    let at = chosen ?? [columns >> 1, rows >> 1];
    do at = [at[0] + step[0], at[1] + step[1]];
    while (map.cells[at[1]]?.[at[0]] === 0);
    choose(at, 150);
  };
  readout.textContent = whole;
  const linked = location.hash.slice(1).split(",").map(Number);
  choose([linked[0] - map.x, linked[1] - map.y]);
}

const box = document.querySelector("[data-maps]");
const waitingFor = box.querySelector(".window") ?? box;
try {
  const maps = await (await call("GET", box.dataset.maps)).json();
  if (!maps.length) throw new Error("There is no wafer map, because these parts have no x/y coordinates.");
  if (box.id === "wafer" && maps.length === 1) explorer(box, maps);
  else {
    box.replaceChildren();
    gallery(box, maps);
  }
} catch (error) {
  waitingFor.replaceChildren(element("p", { className: "nothing" }, error.message));
}
waitingFor.ariaBusy = "false";

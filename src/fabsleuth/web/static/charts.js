// Vega-Lite charts in the page's own colours. Vega's interpreter runs their expressions, so none needs eval.

import { all, element, isDark } from "./dom.js";

const IN_THE_DARK = {
  black: "#e2e7ec", "#000000": "#e2e7ec", white: "#171c22", gray: "#8c98a5",
  "#0072B2": "#3d9bd6", "#D55E00": "#ec7a2c", "#B8C0C8": "#5b6774", "#DDE2E7": "#333c47",
};
const ERRORS_ONLY = 1;
const MOST_SVG_MARKS = 3000;

let loading;
const library = () =>
  (loading ??= new Promise((onload, onerror) => document.head.append(element("script", { src: "/static/vega.js", onload, onerror }))));

function recoloured(value, key) {
  if (["data", "field", "title", "domain", "sort", "values"].includes(key)) return value;
  if (Array.isArray(value)) return value.map((item) => recoloured(item));
  if (value?.scheme === "orangered") return { ...value, scheme: undefined, range: ["#333c47", "#c2591b", "#ffc078"], interpolate: "lab" };
  if (value && typeof value === "object") {
    return Object.fromEntries(Object.entries(value).map(([name, item]) => [name, recoloured(item, name)]));
  }
  return IN_THE_DARK[value] ?? value;
}

function theme(figure) {
  const { color: ink, fontFamily: font } = getComputedStyle(figure);
  const [faint, line] = isDark() ? ["#9aa5b1", "#3b4551"] : ["#566270", "#d3d9df"];
  const text = { labelColor: faint, titleColor: faint, titleFontWeight: 500, labelFontSize: 10.5 };
  return {
    font,
    background: "transparent",
    axis: { ...text, gridColor: line, domainColor: line, tickColor: line },
    legend: text,
    header: text,
    title: { color: ink },
    text: { color: ink },
    rule: { color: faint },
  };
}

/** A mark that stands for a lot leads where the page's own link to that lot does. */
const linkTo = (label) => all('td a[href^="/lot?"]').find((link) => link.textContent === label);

export async function drawChart(figure) {
  const { title: _, ...given } = JSON.parse(figure.dataset.spec);
  const spec = isDark() ? recoloured(given) : given;
  const box = figure.lastElementChild;
  const isComposed = ["facet", "concat", "hconcat", "vconcat"].some((key) => key in spec) || spec.encoding?.facet;
  const isMap = typeof spec.width === "number" && typeof spec.height === "number" && spec.width < 500;
  if (!isComposed && !isMap) {
    Object.assign(spec, { width: Math.min(box.clientWidth, 860) - 12, autosize: { type: "fit-x" } });
    spec.config = { ...spec.config, view: { ...spec.config?.view, continuousHeight: 210 } };
  }
  try {
    await library();
    const { view } = await window.vegaEmbed(box, spec, {
      ast: true,
      logLevel: ERRORS_ONLY,
      actions: false,
      defaultStyle: false,
      tooltip: { disableDefaultStyle: true },
      renderer: spec.data?.values?.length > MOST_SVG_MARKS ? "canvas" : "svg",
      config: theme(figure),
    });
    view.addEventListener("click", (_event, item) => linkTo(item?.datum?.label)?.click());
  } catch (error) {
    box.replaceChildren(element("p", { className: "notice" }, `The chart cannot be drawn. ${error.message ?? ""}`));
  }
}

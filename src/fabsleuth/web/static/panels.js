// Parts of a page that are fetched after it, and the charts and viewers in them.

import { drawChart } from "./charts.js";
import { all, element, fetchPart } from "./dom.js";
import { imageViewer } from "./zoom.js";

export function enliven(root) {
  all("[data-load]", root).forEach((box) => fill(box, fetchPart(box.dataset.load)));
  all("[data-tool][data-panel]", root).forEach((box) => showFinding(box, box.dataset.tool, JSON.parse(box.dataset.panel)));
  all(".chart", root).forEach(drawChart);
  all(".viewer", root).forEach(imageViewer);
  for (const time of all("time", root)) {
    // Swedish writes dates as ISO 8601 does.
    time.textContent = new Date(time.dateTime).toLocaleString("sv", { dateStyle: "short", timeStyle: "short" });
  }
}

/** Put a part into a box, unless a later one was asked for meanwhile. */
export async function fill(box, coming) {
  box.coming = coming;
  box.ariaBusy = "true";
  const part = await coming.catch((error) => element("p", { className: "notice" }, error.message));
  if (box.coming !== coming) return;
  box.replaceChildren(part);
  box.ariaBusy = "false";
  enliven(box);
}

export function showFinding(box, tool, panel) {
  box.toolArguments = panel.arguments;
  return fill(box, fetchPart(`/panels/${tool}`, panel));
}

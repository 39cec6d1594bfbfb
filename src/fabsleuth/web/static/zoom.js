// Zooming and panning, by scrolling a window over a sheet. The browser scales the sheet, so nothing is redrawn.

import { all } from "./dom.js";

const STEP = 1.6;
const DRAG_PIXELS = 4;

/** `aspect` is the sheet's width over its height. `onSize` gets its width. */
export function zoomable(root, aspect, most, onSize = () => {}) {
  const view = root.querySelector(".window");
  const sheet = root.querySelector(".sheet");
  let scale = 1;

  function zoom(to, point) {
    const frame = view.getBoundingClientRect();
    const { clientX: x, clientY: y } = point ?? { clientX: frame.x + frame.width / 2, clientY: frame.y + frame.height / 2 };
    const before = sheet.getBoundingClientRect();
    scale = Math.min(most, Math.max(1, to));
    const width = Math.floor(scale * Math.min(frame.width, frame.height * aspect));
    Object.assign(sheet.style, { width: `${width}px`, height: `${Math.floor(width / aspect)}px` });
    const after = sheet.getBoundingClientRect();
    view.scrollLeft += after.x + ((x - before.x) / (before.width || 1)) * after.width - x;
    view.scrollTop += after.y + ((y - before.y) / (before.height || 1)) * after.height - y;
    onSize(width);
  }

  for (const button of all("[data-zoom]", root)) {
    button.onclick = () => zoom({ in: scale * STEP, out: scale / STEP, fit: 1 }[button.dataset.zoom]);
  }
  view.onwheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(scale * Math.exp(-event.deltaY / 300), event);
  };

  let dragged = 0;
  sheet.onpointerdown = () => (dragged = 0);
  sheet.onpointermove = ({ buttons, movementX, movementY }) => {
    if (buttons !== 1) return;
    dragged += Math.abs(movementX) + Math.abs(movementY);
    view.scrollBy(-movementX, -movementY);
  };
  view.addEventListener("click", (event) => dragged > DRAG_PIXELS && event.stopPropagation(), true);
  new ResizeObserver(() => zoom(scale)).observe(view, { box: "border-box" });
}

export function imageViewer(figure) {
  const image = figure.querySelector(".over");
  const start = () => zoomable(figure, image.naturalWidth / image.naturalHeight, 16);
  if (image.naturalWidth) start();
  else image.onload = start;
}

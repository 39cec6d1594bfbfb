// Uploading, and what came of each file.

import { element, fetchPart } from "./dom.js";
import { enliven } from "./panels.js";
import { ingest, takeFiles, upload } from "./uploading.js";

const form = document.getElementById("upload");
const progress = document.getElementById("progress");
const results = document.getElementById("loaded");

function show(text, value, max) {
  progress.hidden = false;
  Object.assign(progress.firstElementChild, { max: max || 1, value });
  progress.lastElementChild.textContent = text;
}

function tell({ path, kind = "", status, message }) {
  const badge = element("span", { className: "badge" }, status);
  badge.dataset.word = status;
  const cells = [path.split(/[\\/]/).pop(), badge, kind === "unknown" ? "" : kind].map((content) => element("td", {}, content));
  results.querySelector("tbody").prepend(element("tr", {}, ...cells, element("td", { className: "prose" }, message)));
  results.hidden = false;
}

async function send(files) {
  const total = files.reduce((sum, file) => sum + file.size, 0);
  const paths = [];
  let sent = 0;
  for (const file of files) {
    try {
      if (file.size > form.dataset.megabytes * 2 ** 20) throw new Error(`It is over the limit of ${form.dataset.megabytes} MB.`);
      paths.push(await upload(file, (bytes) => show(`Sending ${file.name}`, sent + bytes, total)));
    } catch (error) {
      tell({ path: file.name, status: "failed", message: error.message });
    }
    sent += file.size;
  }
  if (!paths.length) return;
  show("Loading", 0, 1);
  const report = await ingest({ paths, kind: form.elements.kind.value || null }, ({ what, done, total }) => show(`Loading: ${what}`, done, total));
  report.files.forEach(tell);
  results.before(...report.notices.map((notice) => element("p", { className: "notice" }, notice)));
  const sources = (await fetchPart("/data")).getElementById("sources");
  document.getElementById("sources").replaceWith(sources);
  enliven(sources);
}

if (form) takeFiles(form, (files) => send(files).finally(() => (progress.hidden = true)));

// Taking files from a drop, a paste or a picker, and sending them.

import { call, toast } from "./dom.js";

export function takeFiles(zone, handle) {
  const picker = zone.querySelector("input[type=file]");
  const take = (files) => files.length && handle([...files]).catch((error) => toast(error.message));
  picker.onchange = () => {
    take(picker.files);
    picker.value = "";
  };
  zone.onpaste = (event) => take(event.clipboardData.files);
  document.ondragover = (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    zone.classList.add("over");
  };
  document.ondragleave = () => zone.classList.remove("over");
  document.ondrop = (event) => {
    if (event.dataTransfer.files.length) event.preventDefault();
    zone.classList.remove("over");
    take(event.dataTransfer.files);
  };
}

/** Resolves to the file's path in the workspace. Unlike fetch, XMLHttpRequest reports what it has sent. */
export function upload(file, onProgress = () => {}) {
  return new Promise((resolve, reject) => {
    const request = Object.assign(new XMLHttpRequest(), { responseType: "json" });
    request.open("PUT", `/api/uploads/${encodeURIComponent(file.name)}`);
    request.upload.onprogress = (event) => onProgress(event.loaded);
    request.onload = () =>
      request.status === 201 ? resolve(request.response.path) : reject(new Error(request.response?.error ?? request.statusText));
    request.onerror = () => reject(new Error("It could not be sent. A folder's files must be chosen themselves."));
    request.send(file);
  });
}

/** Load uploads, and resolve to the report. EventSource cannot POST, so the events are read here. */
export async function ingest(load, onProgress = () => {}) {
  const reader = (await call("POST", "/api/ingest/events", load)).body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const events = (rest + chunk.value).split("\n\n");
    rest = events.pop();
    for (const text of events) {
      const [, name, data] = text.match(/^event: (\w+)\ndata: (.*)/s) ?? [];
      if (name === "progress") onProgress(JSON.parse(data));
      if (name === "report") return JSON.parse(data);
      if (name === "error") throw new Error(JSON.parse(data).error);
    }
  }
  throw new Error("The connection was lost. The files may still be loading.");
}

// The conversation: asking, following a run's steps, and opening evidence.

import { all, call, fetchPart, on, toast, valuesOf } from "./dom.js";
import { fill } from "./panels.js";
import { ingest, takeFiles, upload } from "./uploading.js";

const composer = document.getElementById("composer");
const question = composer.elements.question;
const turns = document.getElementById("turns");

const fetchTurn = async (id) => (await fetchPart(`/runs/${id}/turn`)).querySelector(".turn");

function openEvidence(link) {
  if (!link) return;
  for (const other of all("[data-evidence]")) other.ariaCurrent = other.href === link.href ? "true" : null;
  const pane = document.getElementById("evidence");
  pane.scrollTop = 0;
  fill(pane, fetchPart(link.href).then((page) => page.querySelector(".evidence")));
}

function bringUp(turn) {
  turns.scrollTop = turn.offsetTop;
  openEvidence(turn.querySelector("[data-evidence]"));
}

function follow(turn) {
  const { run: id } = turn.dataset;
  const events = new EventSource(`/api/runs/${id}/events`);
  const steps = turn.querySelector(".steps ol");
  events.addEventListener("step", async ({ lastEventId }) => {
    if (lastEventId <= steps.children.length) return;
    // Only new steps are added, so that one which is being read stays open.
    const listed = all(".steps li", await fetchTurn(id));
    steps.append(...listed.slice(steps.children.length));
  });
  events.addEventListener("run", async () => {
    events.close();
    const ended = await fetchTurn(id);
    turn.replaceWith(ended);
    bringUp(ended);
  });
  events.onerror = () => toast("The connection to the server was lost. The run goes on, and a reload will show it.");
}

on("submit", "#composer", async (form, event) => {
  event.preventDefault();
  const button = form.querySelector("button");
  if (button.disabled) return;
  button.disabled = true;
  const started = await call("POST", "/api/runs", valuesOf(form)).finally(() => (button.disabled = false));
  const { id } = await started.json();
  question.value = "";
  if (!turns) return location.assign(`/runs/${id}`);
  history.replaceState(null, "", `/runs/${id}`);
  const turn = turns.appendChild(await fetchTurn(id));
  bringUp(turn);
  if (turn.dataset.status === "running") follow(turn);
});

question.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  composer.requestSubmit();
};

on("click", "[data-cancel]", (button) => call("POST", `/api/runs/${button.closest(".turn").dataset.run}/cancel`));

on("click", "[data-evidence]", (link, event) => {
  if (event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  openEvidence(link);
});

async function attach([file]) {
  if (!/\.(png|jpe?g|tiff?|bmp)$/i.test(file.name)) throw new Error("A question takes an image. Other files load on the Data page.");
  composer.ariaBusy = "true";
  const path = await upload(file);
  const [loaded] = (await ingest({ paths: [path] })).files;
  if (["failed", "skipped"].includes(loaded.status)) throw new Error(loaded.message);
  // Its folder tells it from other images of the same name.
  question.value = `${question.value.trim() || "How much voiding is in"} "${loaded.status === "unchanged" ? loaded.message.match(/as (.*)\.$/)[1] : path}"`;
  question.focus();
}

if (composer.querySelector("input[type=file]")) takeFiles(composer, (files) => attach(files).finally(() => (composer.ariaBusy = null)));

if (turns) {
  all("[data-status=running]").forEach(follow);
  bringUp(document.getElementById(`run-${turns.dataset.current}`));
}

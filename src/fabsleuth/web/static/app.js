// What every page does: keys, forms that call the API, sorting and exports.

import { all, call, element, isDark, on, valuesOf } from "./dom.js";
import { enliven, showFinding } from "./panels.js";

const TYPING = "input:not([type=checkbox], [type=radio]), textarea, select";

document.addEventListener("keydown", (event) => {
  if (event.target.matches(TYPING)) return event.key === "Escape" && event.target.blur();
  // A key that is held down must not decide one ticket after another.
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat || event.target.closest(".rating")) return;
  const control = all("[data-key]").find((item) => item.dataset.key.split(" ").includes(event.key.toLowerCase()));
  if (!control) return;
  event.preventDefault();
  if (control.matches(TYPING)) control.focus();
  else control.click();
});

on("click", "#theme", () => {
  document.cookie = `theme=${isDark() ? "light" : "dark"}; path=/; max-age=31536000; samesite=lax`;
  location.reload();
});

on("click", "[data-ask]", async (button) => {
  const composer = document.getElementById("composer");
  const asked = { ...(composer && valuesOf(composer)), question: button.dataset.ask };
  location.assign(`/runs/${(await (await call("POST", "/api/runs", asked)).json()).id}`);
});

on("change", "[data-submit-on-change]", (form) => form.requestSubmit());

async function whileBusy(form, work) {
  const buttons = all("button", form);
  buttons.forEach((button) => (button.disabled = true));
  await work.finally(() => buttons.forEach((button) => (button.disabled = false)));
  return work;
}

on("submit", "[data-api]", async (form, event) => {
  event.preventDefault();
  const { api, confirm: question, thanks, then } = form.dataset;
  if (question && !confirm(question)) return;
  const [method, address] = api.split(" ");
  const reply = await (await whileBusy(form, call(method, address, valuesOf(form, event.submitter)))).json();
  if (thanks) form.replaceWith(element("span", { role: "status" }, thanks));
  else if (then) location.assign(then.replace(/\{(\w+)\}/, (_, field) => encodeURIComponent(reply[field])));
  else location.reload();
});

on("submit", "[data-tool-form]", async (form, event) => {
  event.preventDefault();
  const panel = JSON.parse(form.dataset.panel ?? "{}");
  const values = valuesOf(form);
  if ("remember" in form.dataset) history.replaceState(null, "", `?${new URLSearchParams(values)}`);
  const box = document.getElementById(form.dataset.into);
  await whileBusy(form, showFinding(box, form.dataset.toolForm, { ...panel, arguments: { ...panel.arguments, ...values } }));
});

on("click", ".panel [data-export]", async (link, event) => {
  event.preventDefault();
  const response = await call("POST", link.href, link.closest(".panel").toolArguments);
  const href = URL.createObjectURL(await response.blob());
  element("a", { href, download: response.headers.get("Content-Disposition").split('"')[1] }).click();
  URL.revokeObjectURL(href);
});

on("click", "[data-sortable] th", (heading) => {
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  all("th", heading.parentNode).forEach((other) => other.removeAttribute("aria-sort"));
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const body = heading.closest("table").tBodies[0];
  const compare = (first, second) => {
    const [a, b] = [first, second].map((row) => row.cells[heading.cellIndex]);
    const [textA, textB] = [a, b].map((cell) => cell.textContent.trim());
    if (!textA || !textB) return !textA - !textB;
    const gap = a.dataset.order - b.dataset.order;
    return sign * (Number.isNaN(gap) ? textA.localeCompare(textB, "en", { numeric: true }) : gap);
  };
  body.append(...[...body.rows].sort(compare));
});

on("input", "[data-filter]", (box) => {
  const words = box.value.toLowerCase().split(/\s+/);
  for (const item of all(box.dataset.filter)) item.hidden = !words.every((word) => item.textContent.toLowerCase().includes(word));
});

enliven(document);

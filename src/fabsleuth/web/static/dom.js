// Talking to the server, and building elements. Text from the server only ever becomes text nodes, or is
// HTML that the server's templates have escaped.

export const all = (selector, root = document) => [...root.querySelectorAll(selector)];

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const isDark = () =>
  (document.documentElement.dataset.theme || (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";

let fading;
export function toast(message) {
  const box = Object.assign(document.getElementById("toast"), { textContent: message, hidden: false });
  clearTimeout(fading);
  fading = setTimeout(() => (box.hidden = true), 8000);
}

export async function call(method, address, body) {
  const options = body ? { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } } : {};
  const response = await fetch(address, { method, ...options }).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (response.ok) return response;
  if (response.status === 401) location.assign(`/login?next=${encodeURIComponent(location.pathname + location.search)}`);
  const reply = await response.json().catch(() => ({}));
  throw new Error(reply.error ?? `The server answered ${response.status} ${response.statusText}.`);
}

export async function fetchPart(address, body) {
  const response = await call(body ? "POST" : "GET", address, body);
  return Object.assign(document.createElement("template"), { innerHTML: await response.text() }).content;
}

/** A listener for every element that matches, now or later. What it throws is shown to the user. */
export function on(type, selector, handle) {
  document.addEventListener(type, async (event) => {
    const target = event.target.closest?.(selector);
    try {
      if (target) await handle(target, event);
    } catch (error) {
      toast(error.message);
    }
  });
}

/** A form's values as JSON takes them, without the empty ones. */
export function valuesOf(form, submitter) {
  const values = Object.fromEntries([...new FormData(form, submitter)].filter(([, value]) => value !== ""));
  for (const box of all("input[type=checkbox][name]", form)) values[box.name] = box.checked;
  for (const { name } of all("[data-list]", form)) {
    if (name in values) values[name] = values[name].split(",").map((item) => item.trim()).filter(Boolean);
  }
  return values;
}

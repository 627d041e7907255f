// Keeps the page live, sends its forms without leaving it, and gives it keys.

import { morph } from "./morph.js";
import { holdAll, isHeld, redraw } from "./steady.js";
import { showTimes } from "./times.js";
import { comeBack, giveWayTo, isAway, marked, onSignIn } from "./whose.js";

const PAUSE_MS = 300;
const RECONNECT_MS = 3000;
const $ = (selector) => document.querySelector(selector);
const parse = (text) => new DOMParser().parseFromString(text, "text/html");

let stream, listening, reconnecting, fetching, stale;

function showLink(text, tone) {
  Object.assign($("#live"), { textContent: text, className: `state ${tone}` });
}

// A browser allows six connections to a host, so of the tabs that are out of sight only one keeps its stream.
function listen() {
  stream?.close();
  clearTimeout(reconnecting);
  listening?.abort();
  if (!document.body.dataset.changes || isAway()) return;
  if (!document.hidden) return connect();
  const { signal } = (listening = new AbortController());
  const hold = () => signal.aborted || new Promise((release) => (signal.addEventListener("abort", release), connect()));
  navigator.locks?.request("covey-out-of-sight", { signal }, hold).catch(() => {});
}

function connect() {
  stream = new EventSource(marked(document.body.dataset.changes));
  stream.onmessage = () => {
    showLink("Live", "good");
    refresh();
  };
  stream.onerror = () => {
    stream.close();
    showLink("Offline, retrying", "bad");
    reconnecting = setTimeout(listen, RECONNECT_MS);
    refresh();
  };
}

async function refresh() {
  stale = true;
  if (fetching) return;
  fetching = true;
  while (stale) {
    stale = false;
    const began = performance.now();
    await fetchPage().catch(() => showLink("Offline, retrying", "bad"));
    // A page that is slow to make is asked for less often.
    await new Promise((resolve) => setTimeout(resolve, Math.max(PAUSE_MS, 3 * (performance.now() - began))));
  }
  fetching = false;
}

async function fetchPage() {
  const address = location.href;
  const response = await fetch(marked(address));
  const typing = [...document.querySelectorAll("textarea")].some((area) => area.value);
  if (response.redirected) return typing || isAway() ? showLink("Signed out", "bad") : location.replace(marked(address));
  const fresh = parse(await response.text());
  if (fresh.querySelector("#other-user")) {
    giveWayTo(fresh);
    return listen();
  }
  if (address !== location.href || !fresh.querySelector("#menu") || (typing && !response.ok)) return;
  showTimes(fresh);
  document.title = fresh.title;
  const wasAway = isAway();
  redraw(() => {
    comeBack();
    for (const part of ["#menu", "#main", "#sign-out"]) morph($(part), fresh.querySelector(part));
  });
  if (wasAway || document.body.dataset.changes !== fresh.body.dataset.changes) {
    document.body.dataset.changes = fresh.body.dataset.changes;
    listen();
  }
  settle();
}

function settle() {
  for (const output of document.querySelectorAll("[data-follows]")) {
    if (!output.seen) output.scrollTop = output.scrollHeight;
    output.seen = true;
  }
  const canvas = $("#graph .canvas");
  if (canvas && !canvas.seen) {
    const [box, frame] = [canvas.querySelector(".focus"), canvas].map((part) => part.getBoundingClientRect());
    canvas.scrollBy(box.x - frame.x - (frame.width - box.width) / 2, box.y - frame.y - (frame.height - box.height) / 2);
    canvas.seen = true;
  }
  for (const part of document.querySelectorAll("[data-loads]")) if (!part.asked) load(part);
}

async function load(part) {
  part.asked = true;
  const response = await fetch(marked(part.dataset.loads)).catch(() => null);
  const fresh = response && !response.redirected && parse(await response.text());
  if (fresh && !fresh.querySelector("#other-user")) redraw(() => part.replaceChildren(...fresh.body.childNodes));
  part.asked = response?.ok;
}

function showFault(place, { message, remedy }) {
  const lines = [message, remedy].map((text) => Object.assign(document.createElement("p"), { textContent: text }));
  place.replaceChildren(...lines);
  place.hidden = false;
}

async function send(form) {
  const fault = form.querySelector(".fault") ?? $("#toast");
  const fields = new FormData(form);
  // A form that was kept through a new sign-in needs the new session's token.
  fields.set("csrf", $("#sign-out").csrf.value);
  const body = form.enctype === "multipart/form-data" ? fields : new URLSearchParams(fields);
  fault.hidden = true;
  form.ariaBusy = "true";
  try {
    const response = await fetch(form.getAttribute("action"), { method: "POST", body, headers: { Accept: "application/json" } });
    const answer = await response.json();
    if (answer.other_user) return void refresh();
    if (!response.ok) return showFault(fault, answer);
    form.closest("dialog")?.close();
    form.reset();
    holdAll(form);
    if (answer.location) location.assign(marked(answer.location));
    else refresh();
  } catch {
    showFault(fault, { message: "The node did not answer.", remedy: "Check that it is running, then try again." });
  } finally {
    form.ariaBusy = null;
  }
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post" || form.matches("[data-plain]")) return;
  event.preventDefault();
  if (!form.ariaBusy && !isHeld(form)) send(form);
});

// An empty filter has no place in the address.
document.addEventListener("formdata", ({ target, formData }) => {
  if (target.method === "get") for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});

// After a choice by keyboard, which arrow keys make at every step, it waits for the button.
let byPointer = false;
document.addEventListener("pointerdown", () => (byPointer = true));
document.addEventListener("change", ({ target }) => {
  if (byPointer && target.matches(".filters select")) target.form.requestSubmit();
});

// What changed behind a dialog was held back, and its form needs a fresh key.
document.addEventListener("close", refresh, true);

document.addEventListener("click", (event) => {
  const hit = (selector) => event.target.closest(selector);
  const dialog = hit("[data-opens]")?.nextElementSibling;
  dialog?.showModal();
  if (dialog) holdAll(dialog);
  hit("[data-closes]")?.closest("dialog").close();
  if (hit("#toast")) $("#toast").hidden = true;
  if (hit("[data-extends]")) {
    event.preventDefault();
    history.replaceState(null, "", hit("a").href);
    refresh();
  }
  if (hit("#theme")) {
    const { dataset } = document.documentElement;
    const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    localStorage.setItem("covey-theme", (dataset.theme = dark ? "light" : "dark"));
  }
});

function step(by) {
  const links = [...document.querySelectorAll(".need > div > a, .lead > a")];
  links[Math.max(0, links.indexOf(document.activeElement) + by)]?.focus();
}

const KEYS = {
  j: () => step(1),
  k: () => step(-1),
  n: () => location.assign(marked("/ui/send")),
  "/": () => $(".filters :is(input, select)")?.focus(),
};

document.addEventListener("keydown", (event) => {
  byPointer = false;
  const modified = event.ctrlKey || event.metaKey || event.altKey;
  if (event.key === "Escape") $("#toast").hidden = true;
  if (event.key === "Enter" && modified) event.target.form?.requestSubmit();
  if (modified || !$("#menu") || isAway() || event.target.closest("form, dialog")) return;
  const act = /^\d$/.test(event.key) ? () => $(`[data-key="${event.key}"]`)?.click() : KEYS[event.key];
  if (act) event.preventDefault();
  act?.();
});

document.addEventListener("visibilitychange", () => (isAway() ? refresh() : listen()));
onSignIn(refresh);
setInterval(() => document.hidden || redraw(() => showTimes(document)), 1000);
showTimes(document);
settle();
listen();

"use strict";
// The server renders every part. This file narrows the table, and in the live page fetches the parts anew.

const one = (selector, root = document) => root.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const live = "live" in document.body.dataset;
const token = new URLSearchParams(location.search).get("token");
const PAGE_ROWS = Number(document.body.dataset.pageRows ?? 50);
const STEADY_MS = 1000;
const PATIENCE_MS = 120_000;

let picked = {};
let rows = PAGE_ROWS;
let waitingChanged = 0;
const shown = new Map();
const asked = new Map();
const calls = new Map();
const troubles = new Map();

const narrowing = () => ({ ...picked, text: one("#text").value.trim(), verdict: one("#verdict :checked").value });

function narrow(more = false) {
  rows = more ? rows + 4 * PAGE_ROWS : PAGE_ROWS;
  drawChips();
  return live ? load("requests") : narrowInPlace();
}

function narrowInPlace() {
  const by = narrowing();
  let found = 0;
  for (const row of all(".request")) {
    const [time, verdict, host, reason, secrets] = JSON.parse(row.dataset.facts);
    const fits =
      Object.entries({ verdict, host, reason }).every(([name, value]) => !by[name] || by[name] === value) &&
      (!by.secret || secrets.includes(by.secret)) &&
      (!by.since || (by.since <= time && time < by.until)) &&
      row.textContent.toLowerCase().includes(by.text.toLowerCase());
    row.hidden = !fits || ++found > rows;
  }
  one("#none").hidden = found > 0;
  if (!one("#more")) return;
  one("#more").hidden = found <= rows;
  one("#tally").textContent = `Showing ${Math.min(found, rows)} of ${found.toLocaleString("en")}.`;
}

function drawChips() {
  const chips = Object.entries(picked).filter(([name]) => name !== "until").map(([name, value]) => {
    const chip = document.createElement("button");
    const text = name === "since" ? `at ${value.slice(0, 19).replace("T", " ")}` : `${name} ${value}`;
    chip.className = "chip";
    chip.title = "Remove this filter";
    chip.textContent = text.replace(/[^ -~]/gu, (char) => `\\u{${char.codePointAt(0).toString(16)}}`);
    chip.onclick = () => {
      delete picked[name];
      if (name === "since") delete picked.until;
      narrow();
      one("#text").focus();
    };
    return chip;
  });
  one("#chips").replaceChildren(...chips);
}

async function pick(button) {
  picked = Object.fromEntries(Object.entries(JSON.parse(button.dataset.pick)).filter(([, value]) => value));
  one("#text").value = "";
  one("#verdict input").checked = true;
  await narrow();
  one("#requests-title").focus({ preventScroll: true });
  one("#requests-title").scrollIntoView();
}

function toast(text) {
  one("#toast").textContent = text;
  clearTimeout(toast.timer);
  toast.timer = setTimeout(() => (one("#toast").textContent = ""), 4000);
}

async function copy(button) {
  const lines = one("pre", button.closest("details"));
  try {
    await navigator.clipboard.writeText(lines.textContent);
    toast("Copied.");
  } catch {
    getSelection().selectAllChildren(lines);
    toast("The browser would not copy. The lines are selected.");
  }
}

function showSeal() {
  const state = one("#state");
  if (state) Object.assign(one("#seal"), { className: state.className, textContent: state.textContent, hidden: false });
}

function showBar(event) {
  const readout = one("#readout");
  if (readout) readout.textContent = event.target.closest?.(".bars button")?.ariaLabel ?? readout.dataset.rest;
}

async function call(path, values, method = "GET") {
  const signal = AbortSignal.timeout(PATIENCE_MS);
  const reply = await fetch(`/${path}?${new URLSearchParams({ ...values, token })}`, { method, signal }).catch(() => {
    throw new Error("exitgate audit ui does not answer, so this page is out of date.");
  });
  const text = await reply.text();
  if (!reply.ok) throw new Error(text);
  return text;
}

// Keeps what is open and what has the focus.
function swap(part, html) {
  const region = one(`#${part}`);
  const open = new Set(all("details[open]", region).map((details) => details.dataset.key));
  const focused = region.contains(document.activeElement) && document.activeElement.dataset.key;
  region.innerHTML = html;
  shown.set(part, html);
  for (const details of all("details", region)) details.open = open.has(details.dataset.key);
  all("[data-key]:not(details)", region).find((it) => it.dataset.key === focused)?.focus({ preventScroll: true });
  if (part === "integrity") showSeal();
  if (part === "waiting") waitingMoved();
}

function waitingMoved() {
  waitingChanged = performance.now();
  tick();
}

// Somebody who reads a request or has selected text is not interrupted.
function inUse(part) {
  const region = one(`#${part}`);
  const selected = !getSelection().isCollapsed && region.contains(getSelection().anchorNode);
  return part !== "waiting" && (selected || (part === "requests" && one("details[open]", region)));
}

// A part has one call at a time. On a long log, each key's search would otherwise wait for all before it.
async function load(part, unasked = false) {
  if (unasked && (inUse(part) || asked.has(part))) return;
  const ticket = Symbol();
  asked.set(part, ticket);
  if (!unasked) one(`#${part}`).ariaBusy = "true";
  calls.set(part, Promise.resolve(calls.get(part)).then(() => asked.get(part) === ticket && renew(part, ticket)));
  await calls.get(part);
  if (asked.get(part) !== ticket) return;
  asked.delete(part);
  one(`#${part}`).ariaBusy = null;
}

async function renew(part, ticket) {
  try {
    const html = await call(part, { period: one("#period :checked").value, ...narrowing(), rows });
    if (asked.get(part) === ticket && shown.get(part) !== html) swap(part, html);
    troubles.delete(part);
  } catch (error) {
    troubles.set(part, error.message);
  }
  const [trouble = ""] = troubles.values();
  if (one("#trouble").textContent === trouble) return;
  Object.assign(one("#trouble"), { hidden: !trouble, textContent: trouble });
  waitingMoved();
}

async function poll(parts, pause, evenUnseen = false) {
  for (let first = true; ; first = false) {
    const began = performance.now();
    if (first || evenUnseen || !document.hidden) for (const part of parts) await load(part, true);
    await new Promise((wake) => setTimeout(wake, Math.max(pause, 3 * (performance.now() - began))));
  }
}

// The sandbox decides when its requests come and go, and so could move another one under the pointer.
const steady = () => performance.now() - waitingChanged >= STEADY_MS;

function tick() {
  for (const clock of all("[data-until]")) {
    clock.textContent = `Denied in ${Math.max(0, Math.ceil(clock.dataset.until - Date.now() / 1000))} s`;
  }
  for (const button of all("[data-answer=approve]")) button.ariaDisabled = String(!steady());
  const count = all("[data-held]").length;
  document.title = `${count ? `(${count}) ` : ""}exitgate audit`;
}

async function answer(button) {
  if (button.dataset.answer === "approve" && !steady()) return;
  const id = button.closest("[data-held]").dataset.held;
  toast(await call(button.dataset.answer, { id }, "POST").catch((error) => error.message));
  await load("waiting");
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.dataset.pick) pick(button);
  else if (button?.dataset.answer) answer(button);
  else if (button?.id === "more") narrow(true);
  else if (button && "copy" in button.dataset) copy(button);
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const bars = event.target.closest(".bars") ? all(".bars button") : [];
  const at = bars.indexOf(event.target);
  const next = bars[{ ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: bars.length - 1 }[event.key]];
  const goal = next ?? (event.key === "/" && event.target.id !== "text" ? one("#text") : null);
  if (!goal) return;
  event.preventDefault();
  if (next) for (const bar of bars) bar.tabIndex = bar === next ? 0 : -1;
  goal.focus();
});

document.addEventListener("pointerover", showBar);
document.addEventListener("focusin", showBar);
one("#controls").addEventListener("input", () => {
  clearTimeout(narrow.timer);
  narrow.timer = setTimeout(narrow, 120);
});
one("#controls").hidden = false;
showSeal();

if (live) {
  one("#period").addEventListener("input", () => Promise.all([load("overview"), narrow()]));
  poll(["waiting"], 700, true);
  poll(["overview", "requests"], 1500);
  poll(["integrity"], 1000);
  setInterval(tick, 100);
} else {
  narrowInPlace();
}

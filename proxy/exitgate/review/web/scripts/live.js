// Fetches the live page's parts anew, and says when what it shows is not current.

const token = new URLSearchParams(location.search).get("token");
const HEARTBEAT_MS = 4000;
const LONGEST_REST_MS = 10_000;
const PATIENCE_MS = 120_000;

const path = (route, values) => `/${route}?${new URLSearchParams({ ...values, token })}`;

async function call(route, values = {}, { method = "GET", patience = PATIENCE_MS } = {}) {
  let reply, text;
  try {
    reply = await fetch(path(route, values), { method, signal: AbortSignal.timeout(patience) });
    text = await reply.text();
  } catch {
    throw new Error("exitgate audit ui does not answer.");
  }
  if (!reply.ok) throw new Error(text);
  return text;
}

const fromAddress = (...names) => Object.fromEntries(names.map((name) => [name, chosen(name)]));
const longestOf = (...lists) => Math.max(0, ...lists.map((name) => number(`rows.${name}`)));
const cards = () => [...state().keys()].filter((key) => key.startsWith("rows.")).map((key) => key.slice(5));

// Each part, and what it asks of the server. The reply is HTML for some of the page's elements, by their ids.
const PARTS = {
  requests: () => ({ ...fromAddress("period", "before", "paused", ...FILTERS), rows: longestOf("requests") }),
  story: () => ({ ...fromAddress("job"), rows: longestOf("story") }),
  overview: () => ({ ...fromAddress("period"), rows: longestOf(...cards().filter((name) => !(name in PARTS))) }),
  integrity: () => ({}),
  gates: () => ({}),
  jobs: () => fromAddress("job"),
};
const PAUSABLE = ["requests", "story", "overview"];
const question = (part) => JSON.stringify(PARTS[part]());

const shown = new Map();
const answered = new Map();
const loading = new Set();
const troubles = new Map();
let lastUpdate = new Date();
let lastView = {};

const isOutdated = (part) => answered.get(part) !== question(part);

function swap(regions) {
  for (const [id, html] of Object.entries(regions)) {
    if (shown.get(id) === html) continue;
    const region = one(`#${id}`);
    const focused = region.contains(document.activeElement) && document.activeElement.closest("[data-key]")?.dataset.key;
    region.innerHTML = html;
    shown.set(id, html);
    draw();
    const again = all("[data-key]", region).find((element) => element.dataset.key === focused);
    const control = again?.matches("details") ? one("summary", again) : again;
    if (control?.matches("tr")) control.tabIndex = -1;
    control?.focus({ preventScroll: true });
  }
}

// A part has one call at a time. On a long log, each key's search would otherwise wait for all before it.
async function load(part) {
  if (loading.has(part)) return;
  loading.add(part);
  try {
    let asked, regions;
    do {
      asked = question(part);
      regions = JSON.parse(await call(part, PARTS[part]()));
    } while (asked !== question(part));
    const awaited = asked !== answered.get(part);
    if (awaited || !(isInUse() && PAUSABLE.includes(part))) {
      swap(regions);
      if (part === "requests") lastUpdate = new Date();
    }
    // A link leads to its goal before the part has come, and the part may push that out of sight.
    if (awaited && ["story", "requests-title"].includes(document.activeElement.id)) document.activeElement.scrollIntoView();
    answered.set(part, asked);
    troubles.delete(part);
  } catch (error) {
    troubles.set(part, error.message);
  }
  loading.delete(part);
  drawStatus();
}

const isSelecting = () => !getSelection().isCollapsed && one("#log").contains(getSelection().anchorNode);
// A click is lost if its element is replaced while the button is down.
const isInUse = () => isSelecting() || one("#log").matches(":active");

async function heartbeat() {
  try {
    await call("alive", {}, { patience: HEARTBEAT_MS });
    troubles.delete("alive");
  } catch (error) {
    troubles.set("alive", error.message);
  }
  drawStatus();
}

function notice(id, text) {
  one(`#${id}`).hidden = !text;
  setText(one(`#${id} span`), text);
}

function whyPaused() {
  if (chosen("before")) return "The table is paused on older requests.";
  if (chosen("paused")) return "The table is paused while a request is open.";
  return isSelecting() ? "The page is paused while text is selected." : "";
}

function drawStatus() {
  const offline = troubles.has("alive");
  const [trouble = ""] = troubles.values();
  const since = `This page is out of date: it shows what it had at ${moment(lastUpdate.toISOString())} UTC.`;
  notice("trouble", offline ? `${troubles.get("alive")} ${since}` : trouble);
  notice("paused", whyPaused());
  for (const fieldset of all("fieldset")) fieldset.disabled = offline;
  for (const region of all("[data-part]")) {
    region.ariaBusy = String(!offline && isOutdated(region.dataset.part));
  }
}

// With no server, a change that needs one is taken back, so that the controls still tell of the rows.
function followAddress() {
  const view = { address: location.hash || "#", questions: Object.keys(PARTS).map(question).join() };
  if (troubles.has("alive") && view.questions !== lastView.questions) {
    history.replaceState(null, "", lastView.address);
    toast("That needs exitgate audit ui, which does not answer.");
  } else {
    lastView = view;
  }
  drawControls();
  draw();
  drawStatus();
  return Promise.all(Object.keys(PARTS).filter(isOutdated).map(load));
}

// The table stands still while a request is open, so that a reload finds the same rows.
function pauseForReading() {
  if (troubles.has("alive")) return;
  change({ paused: one(".request[open]") ? chosen("paused") || one(".request")?.dataset.time : "" });
}

// A slow part is asked for less often, to leave the server time for what the reader asks.
async function poll(step, pause, evenUnseen = false) {
  for (;;) {
    const began = performance.now();
    if (evenUnseen || !document.hidden) await step();
    const rest = evenUnseen ? pause : Math.max(pause, Math.min(3 * (performance.now() - began), LONGEST_REST_MS));
    await new Promise((wake) => setTimeout(wake, rest));
  }
}

// Printing does not wait for a promise, so these calls block.
function loadAllForPrinting() {
  for (const part of troubles.has("alive") ? [] : PAUSABLE) {
    const request = new XMLHttpRequest();
    request.open("GET", path(part, { ...PARTS[part](), rows: document.body.dataset.mostRows }), false);
    request.send();
    if (request.status === 200) swap(JSON.parse(request.responseText));
  }
  for (const details of all("details[data-key]")) details.open = true;
}

onClick(".request > summary", pauseForReading);
onClick("[data-before]", (button) => {
  filter({ before: button.dataset.before, "rows.requests": chosen("rows.requests") });
  goTo("requests-title");
});
onClick("#paused button", () => {
  getSelection().removeAllRanges();
  filter({});
  goTo("requests-title");
});
addEventListener("hashchange", followAddress);
addEventListener("beforeprint", loadAllForPrinting);
followAddress().then(() => one(".request[open], [data-job]")?.scrollIntoView());
poll(heartbeat, 500, true);
for (const part of Object.keys(PARTS)) poll(() => load(part), part === "gates" ? 700 : 1500);

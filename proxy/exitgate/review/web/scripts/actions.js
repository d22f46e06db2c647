// Answering held requests and revoking jobs: all that the page can change.
//
// The sandbox decides when its requests come and go, and so could move another one under the pointer. Hence:
// - a new request is added at the end, and one that has ended keeps its place while the reader is in the list;
// - a button that acts does nothing until it has stood in one place for a second, whatever moved it.

const STEADY_MS = 1000;
const LINGER_MS = 8000;
const MOST_ENDED = 200;

const places = new WeakMap();
let lastSweep = 0;

function isSteady(button) {
  const { left, top, width } = button.getBoundingClientRect();
  const [x, y] = button.closest("dialog") ? [left, top] : [left + scrollX, top + scrollY];
  const last = places.get(button);
  const moved = !last || !width || Math.hypot(x - last.x, y - last.y) > 1;
  if (moved) places.set(button, { x, y, since: performance.now() });
  return !moved && performance.now() - last.since >= STEADY_MS;
}

function onSteadyClick(selector, act) {
  onClick(selector, (button) => {
    if (isSteady(button)) act(button);
    else toast("Nothing was done, since that button has only just appeared or moved. Look again, then choose.");
  });
}

const stillWaiting = () => all("[data-held]:not([data-ended])");

function end(article, why, words) {
  const focused = article.contains(document.activeElement);
  article.dataset.ended = why;
  setText(one(".outcome", article), words);
  if (focused) one(".outcome", article).focus({ preventScroll: true });
}

async function loadWaiting() {
  try {
    listWaiting(JSON.parse(await call("waiting")));
    troubles.delete("waiting");
  } catch (error) {
    troubles.set("waiting", error.message);
  }
}

function listWaiting(reply) {
  notice("silent", reply.warnings.join(" "));
  const listed = new Map(reply.waiting);
  for (const article of all("[data-held]")) {
    // A silent gate may still hold its requests.
    const over = !reply.warnings.length || article.dataset.until < Date.now() / 1000;
    if (listed.delete(article.dataset.held)) {
      if (article.dataset.ended === "gone") delete article.dataset.ended;
    } else if (over && !article.dataset.ended) {
      end(article, "gone", "No longer waits");
    }
  }
  for (const html of listed.values()) one("#held").insertAdjacentHTML("beforeend", html);
  tick();
}

function sweep(asked = false) {
  const ended = all("[data-ended]");
  const inUse = one("#waiting").matches(":hover, :has(:focus-visible)") && ended.length < MOST_ENDED;
  if (!asked && ended.length && (inUse || performance.now() - lastSweep < LINGER_MS)) return;
  for (const article of ended) article.remove();
  lastSweep = performance.now();
}

function tick() {
  sweep();
  const waiting = stillWaiting();
  const count = waiting.length;
  one("#waiting").hidden = !one("[data-held]");
  one("#sweep").classList.toggle("idle", !one("[data-ended]"));
  setText(one("#waiting-title"), count ? `${count} request${count > 1 ? "s" : ""} waiting for you` : "Nothing is waiting");
  one("#waiting-link").hidden = !count;
  setText(one("#waiting-link"), `${count} waiting`);
  document.title = `${count ? `(${count}) ` : ""}${one("#alarm .bad") ? "Not intact: " : ""}exitgate audit`;
  for (const article of waiting) {
    setText(one(".clock", article), `Denied in ${Math.max(0, Math.ceil(article.dataset.until - Date.now() / 1000))} s`);
  }
  for (const button of all("[data-answer], #revoke")) button.ariaDisabled = String(!isSteady(button));
}

// Whether it was done. The server's sentence is shown either way.
async function act(route, values, prefix = "") {
  try {
    toast(await call(route, values, { method: "POST" }));
    return true;
  } catch (error) {
    toast(prefix + error.message);
    return false;
  }
}

onSteadyClick("[data-answer]", async (button) => {
  const article = button.closest("[data-held]");
  if (article.dataset.ended) return;
  const { answer, done, for: span = "" } = button.dataset;
  end(article, "answered", "Sending…");
  const request = one(".asked", article).textContent.slice(0, 200);
  const counted = await act(answer, { id: article.dataset.held, for: span }, `${button.textContent} failed for ${request}. `);
  // If it did not count and the request still waits, the next listing brings its buttons back.
  end(article, counted ? "answered" : "gone", counted ? done : "Not confirmed");
});

onClick("#sweep", () => sweep(true));

// The dialog keeps its own copy of the job's id, since the list behind it goes on changing.
onClick("[data-revoke]", (button) => {
  one("#revoke").dataset.id = button.dataset.revoke;
  one("#revoke-job").textContent = button.dataset.about;
  one("#revoking").showModal();
});
onClick("#keep", () => one("#revoking").close());
onSteadyClick("#revoke", async (button) => {
  one("#revoking").close();
  one("#all-jobs").focus({ preventScroll: true });
  await act("revoke", { id: button.dataset.id }, `Revoking failed for ${button.dataset.id}. `);
  await load("jobs");
});

poll(loadWaiting, 700, true);
setInterval(tick, 100);

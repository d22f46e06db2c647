// The server renders every part. This shows what the address chooses of them, and changes the address.

const rowLimit = (list) => number(`rows.${list.dataset.list}`) || Number(list.dataset.step);

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

// A value from the address is the sandbox's text, or anybody's.
const visible = (text) => text.replace(/[^ -~]/gu, (char) => `\\u{${char.codePointAt(0).toString(16)}}`);
const moment = (time) => visible(time.slice(0, 19).replace("T", " "));

function draw() {
  const open = state().getAll("open");
  for (const details of all("details[data-key]")) details.open = open.includes(details.dataset.key);
  for (const list of all("[data-list]")) drawList(list);
}

function drawList(list) {
  const rows = all("[data-row]:not([hidden])", list);
  const shown = Math.min(rows.length, rowLimit(list));
  const total = Number(list.dataset.total ?? rows.length);
  rows.forEach((row, index) => row.classList.toggle("folded", index >= shown));
  const more = one("[data-more]", list);
  more.hidden = shown >= Math.min(total, Number(list.dataset.most ?? rows.length));
  setText(one("[data-tally]", list), shown < total ? `${shown.toLocaleString("en")} of ${total.toLocaleString("en")}.` : "");
}

function drawControls() {
  if (document.activeElement !== one("#text")) one("#text").value = chosen("text");
  for (const radio of all("input[type=radio]")) radio.checked = radio.value === chosen(radio.name);
  const partners = { since: "until", host: "port" };
  const withoutChip = ["text", ...Object.keys(partners).filter(chosen).map((name) => partners[name])];
  if (one("#verdict :checked")) withoutChip.push("verdict");
  const names = FILTERS.filter((name) => chosen(name) && !withoutChip.includes(name));
  const chips = names.map((name) => chip(chipLabel(name), [name, partners[name] ?? name]));
  if (chips.length > 1) chips.push(chip("clear all", FILTERS));
  if (one("#chips").textContent !== chips.map((each) => each.textContent).join("")) one("#chips").replaceChildren(...chips);
}

function chipLabel(name) {
  if (name === "since") return `from ${moment(chosen("since"))} to ${moment(chosen("until"))}`;
  if (name === "host" && chosen("port")) return visible(`host ${chosen("host")}:${chosen("port")}`);
  if (name === "quiet") return chosen(name) === "true" ? "quiet denials" : "not quiet";
  return `${name} ${name === "at" ? moment(chosen(name)) : visible(chosen(name))}`;
}

function chip(textContent, names) {
  const button = Object.assign(document.createElement("button"), { className: "chip", title: "Remove", textContent });
  button.dataset.clear = names.join(" ");
  return button;
}

function goTo(id) {
  one(`#${id}`).focus({ preventScroll: true });
  one(`#${id}`).scrollIntoView();
}

function toast(text) {
  one("#toast").textContent = text;
  clearTimeout(toast.timer);
  toast.timer = setTimeout(() => (one("#toast").textContent = ""), 8000);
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

// Calls `act` for a click on, or in, an element that matches.
function onClick(selector, act) {
  document.addEventListener("click", (event) => {
    const element = event.target.closest(selector);
    if (!element) return;
    event.preventDefault();
    act(element);
  });
}

onClick("a[href^='#']", (link) => goTo(link.hash.slice(1)));
onClick("[data-copy]", copy);
onClick("[data-pick]", (button) => {
  pick(JSON.parse(button.dataset.pick));
  goTo(button.dataset.goal ?? "requests-title");
});
onClick("[data-clear]", (button) => {
  const goal = button.dataset.goal ?? "requests-title";
  filter(blank(button.dataset.clear.split(" ")));
  goTo(goal);
});
onClick("#quiet button", () => {
  filter({ quiet: "true" });
  goTo("requests-title");
});
onClick("[data-more]", (button) => {
  const list = button.closest("[data-list]");
  // The button may go away, and the keyboard should go on from here.
  Object.assign(all("[data-row]:not([hidden], .folded)", list).at(-1), { tabIndex: -1 }).focus({ preventScroll: true });
  change({ [`rows.${list.dataset.list}`]: Math.min(5 * rowLimit(list), Number(list.dataset.most ?? Infinity)) });
});
onClick("details[data-key] > summary", ({ parentElement: details }) => {
  const others = state().getAll("open").filter((key) => key !== details.dataset.key);
  change({ open: details.open ? others : [...others, details.dataset.key] });
});

document.addEventListener("input", ({ target }) => {
  if (target.id === "text") filter({ text: target.value.trim() }, !chosen("text"));
  else if (target.type === "radio") filter({ [target.name]: target.value });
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

function showBar(event) {
  const readout = one("#readout");
  if (readout) setText(readout, event.target.closest?.(".bars button")?.ariaLabel ?? readout.dataset.rest);
}

document.addEventListener("pointerover", showBar);
document.addEventListener("focusin", showBar);
addEventListener("popstate", () => (one("#text").value = chosen("text")));
addEventListener("beforeprint", () => all("details[data-key]").forEach((details) => (details.open = true)));
addEventListener("afterprint", draw);
new ResizeObserver(() => {
  document.documentElement.style.scrollPaddingTop = `${one("#top").offsetHeight + 16}px`;
}).observe(one("#top"));
document.body.classList.add("scripted");

"use strict";
// All that the reader has chosen is in the address's fragment, which no request carries.
// Anybody may have written that address, so it chooses only what is shown, and never an action or the token.

const one = (selector, root = document) => root.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

// A link replaces the filters of its own group, and keeps the others.
const FILTER_GROUPS = [
  ["job"],
  ["since", "until"],
  ["host", "port", "secret", "reason", "model", "fingerprint", "quiet", "id", "at", "verdict", "text"],
];
const FILTERS = FILTER_GROUPS.flat();
const TABLE_POSITION = ["before", "paused", "rows.requests"];

const state = () => new URLSearchParams(location.hash.slice(1));
const chosen = (name) => state().get(name) ?? "";
const number = (name) => Math.max(0, parseInt(chosen(name)) || 0);
const blank = (names) => Object.fromEntries(names.map((name) => [name, ""]));

// A value is text or a list of texts, and an empty one removes its name. Without `remember`, Back skips the change.
function change(changes, remember = false) {
  const next = state();
  for (const [name, values] of Object.entries(changes)) {
    next.delete(name);
    for (const value of [values].flat()) if (value !== "" && value !== null) next.append(name, value);
  }
  history[remember && `${next}` !== `${state()}` ? "pushState" : "replaceState"](null, "", `#${next}`);
  dispatchEvent(new Event("hashchange"));
}

// Other filters mean other rows, so the table starts again at its top.
function filter(changes, remember = true) {
  const open = state().getAll("open").filter((key) => !key.startsWith("request-"));
  change({ ...blank(TABLE_POSITION), open, ...changes }, remember);
}

function pick(filters) {
  const replaced = FILTER_GROUPS.filter((group) => group.some((name) => name in filters));
  filter({ ...blank(replaced.flat()), ...filters });
}

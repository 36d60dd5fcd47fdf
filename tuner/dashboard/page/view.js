// What the reader is looking at. It lives in the address's fragment, so that a reload or a link gives the same view.

import { onClick } from "tuner/dom.js";

let state = new URLSearchParams(location.hash.slice(1));
const listeners = [];

function moveTo(next) {
  const names = [...new Set([...state.keys(), ...next.keys()])].filter((name) => state.get(name) !== next.get(name));
  state = next;
  if (names.length) for (const listener of listeners) listener(names);
}

export const view = {
  get: (name) => state.get(name) ?? "",

  list: (name) => (state.get(name) ?? "").split(",").filter(Boolean),

  /** An empty value removes its name. `isStep` makes it a step for the browser's Back button. */
  set(changes, isStep = false) {
    const next = new URLSearchParams(state);
    for (const [name, value] of Object.entries(changes)) {
      if (String(value)) next.set(name, value);
      else next.delete(name);
    }
    history[isStep ? "pushState" : "replaceState"](null, "", `${location.search}#${next}`);
    moveTo(next);
  },

  /** The listener is given the names that have changed. */
  onChange: (listener) => listeners.push(listener),
};

addEventListener("hashchange", () => moveTo(new URLSearchParams(location.hash.slice(1))));
onClick("open", (numbers) => view.set({ open: numbers }, true));
onClick("unpick", () => view.set({ picked: "" }));
onClick("select", (query) => view.set({ q: query, page: "" }));

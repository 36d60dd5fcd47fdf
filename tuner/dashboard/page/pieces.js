// Small pieces that the answer, the table and a trial's view share.

import { button, copyButton, element } from "tuner/dom.js";
import { SYMBOLS, seriesLook } from "tuner/marks.js";

const DASH_PATTERNS = {
  solid: "0 100%",
  dash: "0 9px, #0000 0 18px",
  dot: "0 3px, #0000 0 6px",
  dashdot: "0 9px, #0000 0 12px, currentcolor 0 15px, #0000 0 18px",
  longdash: "0 15px, #0000 0 24px",
};

export function trialLink(trial, label = trial.name ?? trial.id) {
  return button(label, { "data-open": trial.number, class: "link" });
}

/** A sentence in which each trial's id leads to the trial, and what is in backticks is code. */
export function withLinks(sentence, trials) {
  return sentence.split(/(`[^`]+`|(?<![\w/])t\d{5,}(?![\w/]))/).map((part, index) => {
    if (index % 2 && part.startsWith("`")) return element("code", part.slice(1, -1));
    const trial = index % 2 ? trials[Number(part.slice(1))] : null;
    return trial ? trialLink(trial, part) : part;
  });
}

export function symbolOf(outcome) {
  return element("span.symbol", { "aria-hidden": "true", "data-outcome": outcome, "data-symbol": SYMBOLS[outcome][1] });
}

/** Names the lines of `seriesLook`, by their index. A name that is false is left out. */
export function legendOf(names) {
  return names.map((name, index) => {
    const { colour, dash } = seriesLook(index);
    const sample = element("span.sample", { style: `color: var(--${colour}); --dashes: ${DASH_PATTERNS[dash]}` });
    return name && element("span.legend", sample, name);
  });
}

export function copyable(text, label = "Copy") {
  return element("div.copyable", element("code", text), copyButton(label, text));
}

export function configBlock(heading, { python, json }) {
  const buttons = [copyButton("Copy as Python", python), copyButton("Copy as JSON", json)];
  return [element("div.bar", heading, buttons), element("pre.config", { tabindex: 0 }, python)];
}

/** `checkpoints` starts with the one of the result that the trial counts by, if that is kept. */
export function checkpointLines({ checkpoints, has_own_checkpoint }, trial) {
  if (!checkpoints.length) return element("p.note", "It has no checkpoint.");
  return checkpoints.map(([iteration, path], index) => {
    const isOwn = index === 0 && has_own_checkpoint;
    const caveat = isOwn && iteration < trial.at ? `, not ${trial.at}` : "";
    return [
      element("p.note", `${isOwn ? "Checkpoint" : "Latest checkpoint"}, of iteration ${iteration}${caveat}`),
      copyable(path),
    ];
  });
}

export function header(title, badge, subtitle) {
  document.title = `${title} · tuner`;
  const back = /[?&](experiment|compare)=/.test(location.search) && element("a", { href: "?" }, "All experiments");
  const state = badge && element("span.badge", { "data-phase": badge }, badge);
  return [back, element("div.bar", element("h1", title), state), element("p.note", subtitle)];
}

export function listOf(title, items) {
  return (
    items.length > 0 &&
    element(
      "section.card",
      { "aria-label": title },
      element("h2", title),
      element(
        "ul",
        items.map((item) => element("li", item)),
      ),
    )
  );
}

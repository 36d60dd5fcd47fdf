// How trials look in a plot, as Plotly traces. Shape, size and width say all that colour says.

import { hasGoneWrong } from "tuner/experiment.js";

/** Plotly's symbol for each outcome, and the character that stands for it in text. */
export const SYMBOLS = {
  completed: ["circle", "●"],
  "stopped early": ["circle-open", "○"],
  "cut short": ["square-open", "□"],
  diverged: ["triangle-up", "▲"],
  failed: ["x", "✖"],
  running: ["triangle-right", "▶"],
  paused: ["diamond-open", "◇"],
  waiting: ["diamond-open", "◇"],
};
const BANDS = {
  other: { colour: "other", width: 1, size: 5.5 },
  wrong: { colour: "wrong", width: 1, size: 7, dash: "dot" },
  good: { colour: "good", width: 1.7, size: 7.5 },
  best: { colour: "best", width: 3.2, size: 14 },
};
const LAYERS = Object.values(BANDS); // the last is drawn on top
const DASHES = ["solid", "dash", "dot", "dashdot", "longdash"];

export function lookOf(trial) {
  return BANDS[hasGoneWrong(trial) && trial.band !== "best" ? "wrong" : (trial.band ?? "other")];
}

/** For the few lines that a legend tells apart. */
export function seriesLook(index) {
  return { colour: `series-${index % 6}`, width: 2.2, size: 7, dash: DASHES[index % DASHES.length] };
}

const colours = new Map(); // kept, since asking the browser makes it work out every style
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => colours.clear());

export function colourOf(name) {
  if (!colours.has(name)) colours.set(name, getComputedStyle(document.documentElement).getPropertyValue(`--${name}`));
  return colours.get(name);
}

/** The best quarter of `limit`, and a sample of the rest that stays the same as trials are added. */
export function sampled(bestFirst, limit) {
  if (bestFirst.length <= limit) return bestFirst;
  const share = (0.75 * limit) / (bestFirst.length - limit / 4);
  const draw = (number) => (Math.imul(number + 1, 0x9e3779b1) >>> 0) / 2 ** 32;
  return bestFirst.filter((trial, index) => index < limit / 4 || draw(trial.number) < share);
}

/** Pairs of a look and its marks, in the order to draw them in. */
export function inLayers(marks) {
  const groups = Map.groupBy(marks, (mark) => mark.look ?? lookOf(mark.trial));
  return [...groups].sort(([a], [b]) => LAYERS.indexOf(a) - LAYERS.indexOf(b));
}

/** Marks that look alike are one trace, which draws far faster than a trace for each. */
export function tracesOf(lines, dots) {
  const common = { type: "scatter", hoverinfo: "skip" };
  const lineTraces = inLayers(lines).map(([look, group]) => ({
    ...common,
    mode: "lines",
    x: group.flatMap((line) => [...line.x, null]),
    y: group.flatMap((line) => [...line.y, null]),
    line: { color: colourOf(look.colour), width: look.width, dash: look.dash, simplify: false },
  }));
  const dotTraces = inLayers(dots).flatMap(([look, alike]) =>
    [...Map.groupBy(alike, (dot) => symbolOf(dot, look))].map(([symbol, group]) => ({
      ...common,
      mode: "markers",
      x: group.map((dot) => dot.xAt),
      y: group.map((dot) => dot.yAt),
      marker: {
        symbol,
        size: look.size,
        color: colourOf(look.colour),
        line: { width: symbol.endsWith("open") ? 1.3 : 0 },
      },
    })),
  );
  return [...lineTraces, ...dotTraces];
}

function symbolOf({ trial, y }, look) {
  if (Number.isNaN(y) && trial.outcome !== "failed") return SYMBOLS.diverged[0];
  const symbol = SYMBOLS[trial?.outcome ?? "completed"][0];
  return look === BANDS.best ? (symbol.endsWith("open") ? "star-open" : "star") : symbol;
}

/** The mark nearest to a point, with the index of a line's nearest vertex. `toPixels` takes x and y. */
export function nearest(lines, dots, [px, py], toPixels, reach) {
  let found = null;
  let least = reach;
  for (const dot of dots) {
    const [x, y] = toPixels(dot.xAt, dot.yAt);
    const distance = Math.hypot(x - px, y - py);
    if (distance < least) [found, least] = [{ mark: dot }, distance];
  }
  if (found && least < reach / 2) return found;
  for (const line of lines) {
    const points = line.x.map((x, index) => (line.y[index] === null ? null : toPixels(x, line.y[index])));
    for (let index = 1; index < points.length; index++) {
      if (!points[index - 1] || !points[index]) continue;
      const [[x, y], [endX, endY]] = [points[index - 1], points[index]];
      const [dx, dy] = [endX - x, endY - y];
      const along = Math.min(Math.max(((px - x) * dx + (py - y) * dy) / (dx * dx + dy * dy || 1), 0), 1);
      const distance = Math.hypot(x + along * dx - px, y + along * dy - py);
      if (distance < least) [found, least] = [{ mark: line, index: index - 1 + Math.round(along) }, distance];
    }
  }
  return found;
}

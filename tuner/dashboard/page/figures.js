// The figures of a search. Each is a function of the scene: the experiment, the selected trials and the metric.

import { columnAxis, countAxis, metricAxis, timeAxis } from "tuner/axes.js";
import { counted, exactText, numberIn } from "tuner/format.js";
import { sampled, seriesLook } from "tuner/marks.js";
import { view } from "tuner/view.js";

const MAX_CURVES = 100;
const RECORDS = { colour: "best", width: 1.6 };
const CHANGE = { colour: "muted", width: 1.2, dash: "dash" };

function dotsOf(trials, x, y) {
  const dots = trials.map((trial) => ({ trial, x: x(trial), y: y(trial) }));
  return dots.filter((dot) => Number.isFinite(dot.x) && dot.y !== undefined);
}

/** Each trial's value, and the best up to it. */
export function progress({ experiment, configs, metric }, last) {
  const against = view.get("x");
  const part = { time: 0, compute: 2, __proto__: null }[against];
  // A mean is known only once its last repeat is.
  const { repeats, changes } = experiment.overview;
  const repeatsOf = ({ number }) =>
    experiment.trials.slice(number - (number % repeats), number - (number % repeats) + repeats);
  const moment = (trial) => Math.max(...repeatsOf(trial).map((each) => each.moment?.[part] ?? -Infinity));
  const at = part === undefined ? (trial) => trial.number : moment;
  const places = experiment.trials.map(at);
  const x =
    part === undefined
      ? countAxis("trial", places)
      : timeAxis(against === "time" ? "time" : "compute of all trials", places);
  const y = columnAxis(metric.plotted, configs, last?.y);
  const dots = dotsOf(configs, at, y.at);
  const lines = metric.mode ? [recordsIn(dots, metric.mode)] : [];
  for (const count of part === undefined ? changes : []) {
    const describe = () => "The search changed here.";
    lines.push({ x: [count - 0.5, count - 0.5], y: y.scale.span.map(y.scale.from), look: CHANGE, describe });
  }
  return { x, y, dots, lines, note: lines.length > 1 ? "A dashed line marks where the search changed." : null };
}

function recordsIn(dots, mode) {
  const line = { x: [], y: [], look: RECORDS };
  // What an Optuna objective reported before it was pruned ranks after all that was returned.
  const ranked = dots
    .filter((dot) => dot.trial.order?.[0] === (dots[0].trial.order?.[0] ?? 0) && Number.isFinite(dot.y))
    .sort((a, b) => a.x - b.x);
  for (const [index, { x, y }] of ranked.entries()) {
    const best = line.y.at(-1) ?? y;
    const next = mode === "max" ? Math.max(best, y) : Math.min(best, y);
    if (next === best && index > 0 && index < ranked.length - 1) continue;
    line.x.push(x, x);
    line.y.push(best, next);
  }
  return line;
}

export async function learningCurves({ source, selected, metric }, last) {
  const having = selected.filter(metric.isReportedBy);
  const trials = sampled(having, MAX_CURVES);
  const figure = curvesFigure(trials, await source.curves(metric.name, trials), metric, last);
  const left = having.length - trials.length;
  return { ...figure, note: left ? `${counted(left, "more curve")} would show on a narrower selection.` : null };
}

/** With `isSideBySide`, each trial has a look of its own. A curve ends in the symbol of its trial's outcome. */
export function curvesFigure(trials, curves, metric, last, isSideBySide = false) {
  const part = { time: 2, compute: 3, __proto__: null }[view.get("x")] ?? 1;
  const lines = [];
  const dots = [];
  for (const [index, trial] of trials.entries()) {
    const [y, x] = [curves[index][0], curves[index][part]];
    if (!y.length) continue;
    const look = isSideBySide ? seriesLook(index) : undefined;
    lines.push({ trial, look, x, y });
    const end = y.at(-1) === null ? y.findLastIndex((value) => value !== null) + 1 : y.length - 1;
    dots.push({ trial, look, x: x[end], y: y[end] ?? Number.NaN });
  }
  const places = lines.flatMap((line) => [line.x[0], line.x.at(-1)]);
  const x =
    part === 1 ? countAxis("iteration", places) : timeAxis(part === 2 ? "time" : "compute of the trial", places);
  const own = isSideBySide ? (lines[0]?.y.toReversed() ?? []) : trials.map((trial) => numberIn(metric.cell(trial)));
  return {
    x,
    y: metricAxis(
      metric,
      lines.flatMap((line) => line.y),
      own,
      last?.y,
    ),
    lines,
    dots,
  };
}

/** Any column against any other. Trials that share an option are spread a little, so that each can be seen. */
export function scatter({ experiment, configs }, xColumn, yColumn, last) {
  const [x, y] = [
    [xColumn, last?.x],
    [yColumn, last?.y],
  ].map(([column, before]) =>
    columnAxis(column, column.key.startsWith("config/") ? experiment.everyConfig : configs, before),
  );
  const spread = (axis) => (trial) =>
    axis.scale.options ? axis.at(trial) + 0.4 * (((trial.number * 0.618) % 1) - 0.5) : axis.at(trial);
  const isPlaced = (axis, trial) => !axis.scale.options || axis.at(trial) !== undefined;
  return {
    x,
    y,
    dots: dotsOf(
      configs.filter((trial) => isPlaced(y, trial)),
      spread(x),
      spread(y),
    ),
  };
}

const SPAN_END = { colour: "text", size: 8 };
const SPAN_COLOURS = {
  completed: "good",
  running: "series-2",
  failed: "wrong",
  diverged: "wrong",
  interrupted: "best",
};

export function timeline({ experiment, selected }) {
  const { elapsed_s: now } = experiment.overview;
  const workers =
    1 + experiment.trials.reduce((most, { spans }) => Math.max(most, ...spans.map(([worker]) => worker)), 0);
  const width = Math.min(Math.max(150 / workers, 1), 22);
  const looks = new Map();
  const lookFor = (ending) => {
    const colour = SPAN_COLOURS[ending] ?? "other";
    if (!looks.has(colour)) looks.set(colour, { colour, width: colour === "other" ? width / 2 : width });
    return looks.get(colour);
  };
  const lines = selected.flatMap((trial) =>
    trial.spans.map(([worker, start, end, ending]) => {
      const stop = end ?? now;
      const gap = Math.min(now / 500, (stop - start) / 8); // so that neighbours stay apart
      const describe = ending ? () => `This attempt: ${ending}` : undefined;
      return { trial, describe, x: [start, stop - gap], y: [worker, worker], look: lookFor(ending ?? trial.outcome) };
    }),
  );
  const wrong = lines.filter((line) => line.look.colour === "wrong");
  const dots = wrong.map(({ trial, x, y }) => ({ trial, x: x[1], y: y[1], look: SPAN_END }));
  const y = countAxis("worker", [-0.5, workers - 0.5]);
  return { x: timeAxis("time", [now]), y, lines, dots, note: "A thin bar ended in a pause or an early stop." };
}

const [LIFE, COPY, WEIGHTS] = [
  { colour: "other", width: 1.5 },
  { colour: "good", width: 1, size: 6 },
  { colour: "best", width: 3.5 },
];

/** Under PBT: who copied whom, and the way of the best weights. */
export function lineage({ experiment, selected }) {
  const { trials, insights } = experiment;
  const { copies, stints } = insights.lineage;
  const chosen = new Set(selected.map((trial) => trial.number));
  const taken = copies.filter(([, , taker]) => chosen.has(taker));
  const lines = [
    ...selected.map((trial) => ({ trial, x: [0, trial.iterations], y: [trial.number, trial.number], look: LIFE })),
    ...taken.map(([donor, saved, taker, at]) => ({ x: [saved, at], y: [donor, taker], look: COPY })),
    {
      x: stints.flatMap(({ start, end }) => [start, end]),
      y: stints.flatMap(({ number }) => [number, number]),
      look: WEIGHTS,
    },
  ];
  const dots = taken.map(([donor, , taker, at]) => ({
    trial: trials[taker],
    x: at,
    y: taker,
    look: COPY,
    describe: () => `At iteration ${at} it copied ${trials[donor].id}.`,
  }));
  const x = countAxis("iteration", [0, ...trials.map((trial) => trial.iterations)]);
  const note = "A dot marks a trial that took over a copy. The thick line is the way of the best weights.";
  return { x, y: countAxis("trial", [0, trials.length - 1]), lines, dots, note };
}

/** The values of one parameter that the best weights were trained with. */
export function schedule({ experiment }, column) {
  const { stints } = experiment.insights.lineage;
  const cell = ({ config }) => (Object.hasOwn(config, column.name) ? config[column.name] : undefined);
  const options = [...new Set(stints.map((stint) => exactText(cell(stint))))];
  const y = columnAxis({ ...column, cell, options }, stints);
  const lines = stints.map((stint, index) => {
    const [at, next] = [stint, stints[index + 1] ?? stint].map((each) => y.at(each) ?? null);
    return {
      trial: experiment.trials[stint.number],
      x: [stint.start, stint.end, stint.end],
      y: [at, at, next],
      look: WEIGHTS,
    };
  });
  return { x: countAxis("iteration", [0, stints.at(-1).end]), y, lines };
}

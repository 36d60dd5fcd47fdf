// The trials, their ranks and their columns. Values, configs and the order all come from the server's one rule.

import { byText, exactText, numberIn } from "tuner/format.js";

export const OUTCOMES = [
  "completed",
  "stopped early",
  "cut short",
  "diverged",
  "failed",
  "running",
  "paused",
  "waiting",
];
const MAX_OPTIONS = 12; // of a column of numbers
const MAX_MIXED = 200; // numbers beside text, such as None, that are still drawn as options
const GOOD_SHARE = 0.1;

export class Experiment {
  constructor() {
    this.trials = []; // by number
    this.insights = null;
  }

  update({ overview, trials, is_whole, log_scales }) {
    this.overview = overview;
    if (is_whole) this.trials = [];
    for (const trial of trials) {
      trial.id = `t${String(trial.number).padStart(5, "0")}`;
      trial.pickId = String(trial.number);
      for (const part of ["config", "metrics"]) trial[part] = new Map(Object.entries(trial[part]));
      this.trials[trial.number] = trial;
    }
    if (!is_whole && !trials.length) return;
    this.rank();
    this.findColumns(new Map(Object.entries(log_scales)));
  }

  get hasFront() {
    return this.overview.goals.length > 1;
  }

  /** A config's repeats share a rank, and the best of them stands for it. */
  rank() {
    const ranked = this.trials.filter((trial) => trial.order).sort((a, b) => compareOrders(a, b));
    this.configs = ranked.filter(standsForConfig);
    const front = this.hasFront ? paretoFront(this.configs) : new Set(this.configs.slice(0, 1));
    const good = Math.max(this.configs.length * GOOD_SHARE, Math.min(3, this.configs.length - 1));
    let rank = 0;
    for (const trial of ranked) {
      if (standsForConfig(trial)) rank++;
      const isBest = front.has(this.trials[trial.order.at(-1)]);
      Object.assign(trial, { rank, band: isBest ? "best" : rank <= good && !this.hasFront ? "good" : "other" });
    }
    this.bestFirst = [...ranked, ...this.trials.filter((trial) => !trial.order)];
    this.everyConfig = this.oneOfEachConfig(this.bestFirst);
  }

  findColumns(logScales) {
    const { goals, repeats, scope } = this.overview;
    const own = (key, cell) => ({ key, cell });
    const ifAny = (column) => (this.trials.some((trial) => column.cell(trial) !== undefined) ? [column] : []);
    const namesIn = (part) => {
      const names = new Set();
      for (const trial of this.trials) for (const name of trial[part].keys()) names.add(name);
      return [...names];
    };
    const later = new Set(this.trials.flatMap((trial) => trial.later ?? []));
    const metricNames = [...new Set([...goals.map(([name]) => name), ...namesIn("metrics"), ...later])];
    const metrics = metricNames.map((name) => ({ key: `result/${name}`, name, cell: (t) => t.metrics.get(name) }));
    const parameters = namesIn("config").map((name) => ({
      key: `config/${name}`,
      name,
      isLog: logScales.get(name),
      cell: (trial) => trial.config.get(name),
    }));
    for (const column of [...metrics, ...parameters]) describe(column, this.trials);
    const sections = parameters.map(({ name }) => name.split("/")[0]);
    const placeOf = ({ name }) => sections.indexOf(name.split("/")[0]);
    this.parameters = parameters.filter((column) => column.varies).sort((a, b) => placeOf(a) - placeOf(b));
    for (const column of parameters) {
      // A searcher may try the bounds of a range again and again, which does not make them options.
      const isRange = column.isLog !== undefined && !column.options?.every((option) => /^-?\d+$/.test(option));
      column.isDiscrete = !isRange && column.options?.length <= column.count / (3 * repeats);
    }
    this.metrics = metrics.filter(
      (column, index) => column.hasNumbers || later.has(column.name) || index < goals.length,
    );
    for (const [index, column] of this.metrics.entries()) {
      column.isNumeric = true;
      column.isReportedBy = (trial) => trial.metrics.has(column.name) || trial.later?.includes(column.name);
      column.mode = goals[index]?.[1];
      column.plotted = repeats > 1 ? this.meanOf(column, index) : column;
    }
    this.status = own("status", (trial) => trial.outcome);
    const objectives = this.metrics.slice(0, goals.length);
    this.columns = [
      own("trial", (trial) => trial.id),
      ...ifAny(own("name", (trial) => trial.name)),
      ...(goals.length === 1 ? [own("rank", (trial) => trial.rank)] : []),
      ...(this.hasFront ? [own("front", (trial) => (trial.band === "best" ? "yes" : "no"))] : []),
      this.status,
      ...(repeats > 1 ? objectives.map((column) => column.plotted) : []),
      ...(repeats > 1 ? ["sem", "n"].map((name) => own(name, (trial) => trial.repeats?.[name] ?? undefined)) : []),
      ...objectives,
      ...(scope === "all" ? [own("best_iteration", (trial) => trial.at)] : []),
      own("iterations", (trial) => trial.iterations),
      own("seconds", (trial) => trial.seconds),
      ...this.parameters,
      ...metrics.slice(goals.length),
      ...ifAny(own("failures", (trial) => trial.failures)),
      own("reason", (trial) => trial.reason),
    ];
    this.constants = parameters.filter((column) => !column.varies);
    this.means = repeats > 1 ? this.metrics.slice(goals.length).map((column) => column.plotted) : [];
    const taken = new Set(this.columns.filter((column) => !column.name).map((column) => column.key));
    for (const column of [...this.columns, ...this.constants, ...this.means]) {
      column.label = column.name && !taken.has(column.name) ? column.name : column.key;
      taken.add(column.label);
    }
  }

  meanOf(column, goal) {
    const { goals, repeats } = this.overview;
    const mean = (trial) => {
      const first = trial.number - (trial.number % repeats);
      const members = this.trials.slice(first, first + repeats).filter((each) => each.outcome !== "failed");
      const values = members.map(column.cell).filter((cell) => cell !== undefined);
      const sum = values.reduce((total, cell) => total + numberIn(cell) / values.length, 0);
      return !values.length || trial.outcome === "failed" ? undefined : Number.isFinite(sum) ? sum : "nan";
    };
    const cell = goal < goals.length ? (trial) => trial.repeats?.means[goal] ?? mean(trial) : mean;
    return { key: `mean/${column.name}`, cell, isNumeric: true, mode: column.mode };
  }

  /** One of each config among these trials, which are best first. Each trial that failed or diverged stays. */
  oneOfEachConfig(trials) {
    const { repeats } = this.overview;
    const seen = new Set();
    const isFirst = (config) => !seen.has(config) && seen.add(config);
    return repeats > 1 ? trials.filter((t) => hasGoneWrong(t) || isFirst(Math.floor(t.number / repeats))) : trials;
  }
}

export function hasGoneWrong(trial) {
  return trial.outcome === "failed" || trial.outcome === "diverged";
}

function standsForConfig(trial) {
  return trial.order.at(-1) === trial.number;
}

function compareOrders(a, b) {
  const index = a.order.findIndex((value, at) => value !== b.order[at]);
  if (index >= 0) return a.order[index] < b.order[index] ? -1 : 1;
  return standsForConfig(b) - standsForConfig(a);
}

function paretoFront(configs) {
  const scores = (trial) => trial.order.slice(1, -1);
  const beats = (a, b) => a.every((value, index) => value <= b[index]) && a.some((value, index) => value < b[index]);
  let front = [];
  for (const [trial, own] of configs.map((trial) => [trial, scores(trial)])) {
    if (front.some(([, other]) => beats(other, own))) continue;
    front = [...front.filter(([, other]) => !beats(own, other)), [trial, own]];
  }
  return new Set(front.map(([trial]) => trial));
}

/** Notes what kind of values a column has. `options` has the text of each, if they are few or not numbers. */
function describe(column, trials) {
  const seen = new Map();
  let [count, first, numbers] = [0, -1, 0];
  for (const trial of trials) {
    const cell = column.cell(trial);
    if (cell === undefined) continue;
    if (count++ === 0) first = trial.number;
    const [key, isNumber] = [Array.isArray(cell) ? cell[1] : cell, typeof cell !== "string"];
    if ((isNumber && numbers > MAX_MIXED) || seen.has(key)) continue;
    seen.set(key, cell);
    numbers += isNumber;
  }
  const distinct = [...seen.values()];
  // A value that every trial of a branch shares is told by the branch. One that only later trials have is a change.
  const isChange = first > 0 && count > 1 && first + count === trials.length;
  column.varies = distinct.length > 1 || isChange || trials.length === 1;
  column.count = count;
  column.hasNumbers = numbers > 0;
  column.isNumeric = numbers === distinct.length || numbers > MAX_MIXED;
  if (!column.isNumeric || distinct.length <= MAX_OPTIONS) {
    column.options = distinct
      .sort(
        (a, b) =>
          (typeof a === "string") - (typeof b === "string") ||
          numberIn(a) - numberIn(b) ||
          byText(exactText(a), exactText(b)),
      )
      .map(exactText);
  }
}

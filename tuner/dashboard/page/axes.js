// The axes that plots share: for a metric, for any other column, and for time.

import { hasGoneWrong } from "tuner/experiment.js";
import { exactText, numberIn } from "tuner/format.js";
import { categorical, extent, linear, logarithmic, valueScale } from "tuner/scale.js";
import { view } from "tuner/view.js";

/** `values` must fit on it, and `bestFirst` are the trials' own. `last` is this axis as it was last drawn. */
export function metricAxis(column, values, bestFirst, last) {
  const purpose = `${column.key} ${view.get("q")} ${view.get("scale")}`;
  const [all, own] = [values, bestFirst].map((each) => each.filter(Number.isFinite));
  const scale = valueScale(all, own, view.get("scale"), last?.purpose === purpose ? last.scale.kind : null);
  return { key: column.key, title: column.label, scale, purpose, badEnd: column.mode === "max" ? "low" : "high" };
}

const madeAxes = new WeakMap(); // by the list of trials and the column, since many plots share each

/** An axis whose `at(trial)` is a number, NaN for a trial that went wrong without one, or else undefined. */
export function columnAxis(column, trials, last) {
  const made = madeAxes.get(trials) ?? madeAxes.set(trials, new Map()).get(trials);
  const key = `${view.get("scale")} ${column.key}`;
  return made.get(key) ?? made.set(key, newAxis(column, trials, last)).get(key);
}

function newAxis(column, trials, last) {
  const { key, label: title, options } = column;
  if (options && (!column.isNumeric || column.isDiscrete)) {
    const places = new Map(options.map((option, index) => [option, index]));
    return {
      key: `${key} options`,
      title,
      scale: categorical(options),
      at: (trial) => places.get(exactText(column.cell(trial))),
    };
  }
  const values = trials.map((trial) => numberIn(column.cell(trial))).filter(Number.isFinite);
  if (key.startsWith("result/") || key.startsWith("mean/")) {
    const at = (trial) => {
      const cell = column.cell(trial);
      return cell === undefined && !hasGoneWrong(trial) ? undefined : numberIn(cell);
    };
    return { ...metricAxis(column, values, values, last), at };
  }
  const [low, high] = extent(values);
  const isLog = low > 0 && (column.isLog ?? (key.startsWith("config/") && high >= 50 * low));
  const at = (trial) => (typeof (column.cell(trial) ?? "") === "string" ? undefined : numberIn(column.cell(trial)));
  return {
    key,
    title,
    scale: isLog ? logarithmic(values) : linear(values),
    isWhole: values.every(Number.isInteger),
    at,
  };
}

export function countAxis(title, values) {
  return { key: title, title, scale: linear(values), isWhole: true };
}

/** The data is in seconds, and the ticks in a unit that suits the longest. */
export function timeAxis(title, seconds) {
  const longest = extent(seconds)[1];
  const [unit, size] = longest > 3 * 3600 ? ["hours", 3600] : longest > 300 ? ["minutes", 60] : ["seconds", 1];
  return { key: title, title: `${title}, in ${unit}`, scale: linear([0, longest]), unit: size };
}

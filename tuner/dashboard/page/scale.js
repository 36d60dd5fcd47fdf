// Scales and their ticks. Plotly is given positions on a plain linear axis, so a zoom can be kept in the data's units.

import { rounded, shortened } from "tuner/format.js";

const LEAST_SHARE = 0.08; // of an axis, that the good values should span
const LETTER_PX = 7;
const clamped = (value) => Math.max(Math.min(value, Number.MAX_VALUE), -Number.MAX_VALUE);

export function extent(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) {
    if (value < low) low = value;
    if (value > high) high = value;
  }
  return low <= high ? [low, high] : [0, 1];
}

export function linear(values) {
  const [low, high] = extent(values);
  const half = high / 2 - low / 2 || Math.abs(low) || 1; // a whole difference may overflow
  const to = (value) => (value / 2 - low / 2) / half;
  return { kind: "linear", to, from: (at) => clamped(2 * (low / 2 + at * half)), span: [0, to(high)] };
}

/** The inverse hyperbolic sine: linear within `unit` of the origin, and logarithmic beyond, to both sides. */
function stretched(kind, values, origin, unit) {
  const to = (value) => {
    const half = value / 2 - origin / 2;
    const ratio = (half / unit) * 2;
    return Number.isFinite(ratio)
      ? Math.asinh(ratio)
      : Math.sign(half) * (Math.log(Math.abs(half)) - Math.log(unit / 4));
  };
  return { kind, to, from: (at) => clamped(origin + unit * Math.sinh(at)), span: extent(values).map(to) };
}

/** It has room for 0 and for negative values. */
export function logarithmic(values) {
  const least = extent(values.filter(Boolean).map(Math.abs))[0] || 1;
  return stretched("log", values, 0, Math.max(least / (extent(values)[0] > 0 ? 100 : 2), 1e-300));
}

function nearTheBest(values, good) {
  const gaps = good.map((value) => Math.abs(value - good[0])).filter((gap) => gap > 0 && gap < Infinity);
  if (!gaps.length) return linear(values);
  // Curves pass their last values on both sides, and that noise is not magnified.
  const beyond = Math.min(...extent(values).map((end) => Math.abs(end - good[0])));
  const once = stretched(
    "near",
    values,
    good[0],
    Math.max(gaps.sort((a, b) => a - b)[gaps.length >> 1], beyond, 1e-300),
  );
  const again = (at) => Math.asinh(at / 2); // so that even 1e300 takes little room
  const from = (at) => once.from(2 * Math.sinh(at));
  return { kind: "near", to: (value) => again(once.to(value)), from, span: once.span.map(again) };
}

/**
 * The plainest scale on which the good values lie apart, unless the reader has named a `kind`.
 * `bestFirst` has the trials' values. The scale of the last drawing stays until it is much too coarse.
 */
export function valueScale(values, bestFirst, kind, last) {
  const distinct = [...new Set(bestFirst)];
  const good = distinct.slice(0, Math.max(distinct.length / 10, Math.min(3, distinct.length - 1)));
  const scales = { linear: linear(values), log: logarithmic(values), near: nearTheBest(values, good) };
  if (Object.hasOwn(scales, kind)) return scales[kind];
  const share = ({ to, span }) => {
    const [low, high] = extent(good).map(to);
    return good.length > 1 ? (high - low) / (span[1] - span[0]) : 1;
  };
  if (last && share(scales[last]) >= LEAST_SHARE / 4) return scales[last];
  const plain = extent(values)[0] >= 0 ? [scales.linear, scales.log] : [scales.linear];
  return plain.find((scale) => share(scale) >= LEAST_SHARE) ?? scales.near;
}

/** Each option is at its index. */
export function categorical(options) {
  return { kind: "options", options, to: (at) => at, from: (at) => at, span: [-0.4, options.length - 0.6] };
}

/** Pairs of a position and a label, between two positions that are so many pixels apart. */
export function ticksOf(scale, [start, end], pixels, { isHorizontal, isWhole, unit = 1 }) {
  const perPixel = (end - start) / Math.max(pixels, 1);
  if (scale.options) {
    const room = isHorizontal ? Math.max(Math.floor(1 / perPixel / LETTER_PX) - 1, 4) : 14;
    const every = Math.ceil(perPixel * (isHorizontal ? (room + 1) * LETTER_PX : 16));
    return scale.options
      .map((label, at) => [at, shortened(label, room)])
      .filter(([at]) => (scale.options.length - 1 - at) % every === 0);
  }
  const ticksApart = (gapPx) => {
    const inUnits = { to: (value) => scale.to(value * unit), from: (at) => scale.from(at) / unit };
    const label = (value) => (Math.abs(value) >= 1e6 ? value.toExponential() : rounded(value, 0)).replace("e+", "e");
    return tickValues(inUnits, start, end, gapPx * perPixel, isWhole).map((value) => [inUnits.to(value), label(value)]);
  };
  const ticks = ticksApart(isHorizontal ? 44 : 28);
  const widest = LETTER_PX * Math.max(...ticks.map(([, label]) => label.length)) + 12;
  return isHorizontal && widest > 44 ? ticksApart(widest) : ticks;
}

function tickValues(scale, start, end, gap, isWhole) {
  const [low, middle, high] = [start, (start + end) / 2, end].map(scale.from);
  if (!(high > low)) return [low];
  const halfWidth = high / 2 - low / 2;
  if (Math.abs((middle / 2 - low / 2) / halfWidth - 0.5) > 0.05) return spread(scale, start, end, gap, isWhole);
  const least = Math.max(halfWidth * ((2.2 * gap) / (end - start)), isWhole ? 1 : 0, Math.abs(middle) * 1e-15);
  const step = [1, 2, 5, 10].map((digit) => digit * 10 ** Math.floor(Math.log10(least))).find((each) => each >= least);
  const first = Math.ceil(low / step);
  const count = Math.min(Math.floor(high / step) - first + 1, 50);
  return Array.from({ length: count }, (_, index) => Number(((first + index) * step).toPrecision(15)));
}

/** The roundest number of the range, and then the same to both sides of it. */
function spread(scale, start, end, gap, isWhole) {
  if (!(end - start > gap / 3)) return [];
  const value = roundest(scale.from(start), scale.from(end));
  if (isWhole && !Number.isInteger(value)) return [];
  const at = Math.min(Math.max(scale.to(value), start), end);
  return [...spread(scale, start, at - gap, gap, isWhole), value, ...spread(scale, at + gap, end, gap, isWhole)];
}

export function roundest(low, high) {
  if (low <= 0 && high >= 0) return 0;
  if (high < 0) return -roundest(-high, -low);
  const top = Math.floor(Math.log10(high));
  for (let power = top; power > top - 15; power--) {
    for (const step of [10 ** power, 10 ** power / 2, 10 ** power / 5]) {
      const value = Number((Math.ceil(low / step) * step).toPrecision(15));
      if (low <= value && value <= high) return value;
    }
  }
  return low;
}

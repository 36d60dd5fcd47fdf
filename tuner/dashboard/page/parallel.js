// Parallel coordinates. Plotly draws the lines. The axes are elements above them, and a drag along one selects a range.

import { columnAxis } from "tuner/axes.js";
import { element, fill } from "tuner/dom.js";
import { counted, formatterFor, rounded } from "tuner/format.js";
import { sampled } from "tuner/marks.js";
import { Plot } from "tuner/plot.js";
import { roundest, ticksOf } from "tuner/scale.js";
import { view } from "tuner/view.js";

const HEIGHT = 300;
const MAX_LINES = 500;
const MAX_AXES = 30;
const MARGIN = 0.06; // above and below the values. A trial without a value ends in it.
const GAP_HEIGHT = 0.04; // for a trial in which the parameter is switched off
const AXIS_PX = 92;
const PLAIN = { to: (at) => at, from: (at) => at };

export class Parallel {
  constructor() {
    this.plot = new Plot("parallel", "Parallel coordinates", { height: HEIGHT });
    this.card = this.plot.card;
    this.overlay = element("div.axes");
    this.plot.frame.append(this.overlay);
    this.overlay.onpointerdown = (event) => this.brush(event);
    this.axes = [];
  }

  show(scene) {
    this.plot.show(() => this.figure(scene));
  }

  figure({ experiment, configs, metric, query }) {
    const metrics = experiment.metrics.filter((column) => column.mode || column === metric);
    const columns = [...experiment.parameters.slice(0, MAX_AXES), ...metrics.map((column) => column.plotted)];
    const axes = columns.map((column) =>
      withHeights(
        column,
        experiment.everyConfig,
        this.axes.find((old) => old.column.key === column.key),
      ),
    );
    this.plot.frame.style.minWidth = `${AXIS_PX * axes.length}px`;
    const trials = sampled(configs, MAX_LINES);
    const lines = trials.map((trial) => {
      const describe = (index) => {
        const { column } = axes[index];
        return `${column.label}: ${formatterFor([], 7)(column.cell(trial)) || "none"}`;
      };
      return { trial, describe, x: axes.map((_, place) => place), y: axes.map((axis) => axis.heightOf(trial)) };
    });
    const left = configs.length - trials.length;
    return {
      x: { isHidden: true, scale: PLAIN, range: [-0.6, axes.length - 0.6] },
      y: { isHidden: true, scale: PLAIN, range: [0, 1] },
      lines,
      note: `Drag along an axis to select a range, and click it to clear that.${
        left ? ` ${counted(left, "more trial")} would show on a narrower selection.` : ""
      }`,
      afterDrawing: () => {
        Object.assign(this, { axes, query });
        fill(
          this.overlay,
          axes.map((axis, index) => axisElement(axis, index, query)),
        );
      },
    };
  }

  brush(down) {
    const strip = down.target.closest(".strip");
    if (!strip || down.button) return;
    const axis = this.axes[strip.dataset.axis];
    const box = strip.getBoundingClientRect();
    const heightAt = ({ clientY }) => Math.min(Math.max((box.bottom - clientY) / box.height, 0), 1);
    const between = (event) => [heightAt(down), heightAt(event)].sort((a, b) => a - b);
    const band = strip.appendChild(element("div.band"));
    strip.setPointerCapture(down.pointerId);
    strip.onpointermove = (event) => band.setAttribute("style", bandStyle(...between(event)));
    strip.onpointerup = strip.onpointercancel = (event) => {
      strip.onpointermove = strip.onpointerup = strip.onpointercancel = null;
      band.remove();
      if (event.type === "pointercancel") return; // a swipe, which scrolls
      let [low, high] = between(event);
      const isClick = high - low < 4 / HEIGHT;
      if (isClick) [low, high] = [low - 0.1, high + 0.1];
      const isCleared = isClick && this.query.termsOf(axis.column).length;
      view.set({ q: this.query.with(axis.column, isCleared ? [] : valuesBetween(axis, low, high)), page: "" });
    };
  }
}

/** Adds the maps between the axis's positions and heights, which run from 0 to 1. */
function withHeights(column, trials, last) {
  const axis = columnAxis(column, trials, last);
  const [start, end] =
    axis.scale.span[1] > axis.scale.span[0] ? axis.scale.span : [axis.scale.span[0] - 1, axis.scale.span[0] + 1];
  axis.hasGaps ??= trials.some((trial) => axis.at(trial) === undefined);
  const [bottom, top] = [axis.hasGaps ? 3 * MARGIN : MARGIN, 1 - MARGIN];
  const heightAt = (position) => bottom + ((top - bottom) * (position - start)) / (end - start);
  const positionAt = (height) => start + ((end - start) * (height - bottom)) / (top - bottom);
  const heightOf = (trial) => {
    const value = axis.at(trial);
    if (Number.isNaN(value)) return axis.badEnd === "low" ? 0.005 : 0.995;
    return value === undefined ? GAP_HEIGHT : heightAt(axis.scale.to(value));
  };
  return { ...axis, column, bottom, heightAt, positionAt, heightOf };
}

function valuesBetween({ scale, positionAt, heightAt }, low, high) {
  if (scale.options) return scale.options.filter((_, at) => low <= heightAt(at) && heightAt(at) <= high);
  const near = (height) => roundest(...[-1.5, 1.5].map((pixels) => scale.from(positionAt(height + pixels / HEIGHT))));
  return [`${rounded(near(low), 0)}..${rounded(near(high), 0)}`];
}

function bandStyle(low, high) {
  const within = (height) => 100 * Math.min(Math.max(height, 0), 1);
  return `bottom: ${within(low)}%; top: ${100 - within(high)}%`;
}

/** Pairs of heights, for what the query selects of this axis. */
function bandsOf({ scale, heightAt, column }, query) {
  const around = (position) => [heightAt(position) - 0.03, heightAt(position) + 0.03];
  return query.termsOf(column).flatMap(({ low, high, options = [] }) => {
    const isRange = low !== undefined || high !== undefined;
    if (scale.options) {
      const isWithin = (option) =>
        isRange && Number(option) >= (low ?? -Infinity) && Number(option) <= (high ?? Infinity);
      return scale.options.flatMap((option, at) => (options.includes(option) || isWithin(option) ? [around(at)] : []));
    }
    if (isRange) return [[low, high].map((end, side) => (end === undefined ? side : heightAt(scale.to(end))))];
    return options.map((option) => around(scale.to(Number(option))));
  });
}

function axisElement(axis, index, query) {
  const { scale, heightAt, positionAt, column, bottom } = axis;
  const ticks = ticksOf(scale, [positionAt(bottom - 0.03), positionAt(0.97)], 0.7 * HEIGHT, axis);
  const tick = (height, label) => element("span.tick", { style: `bottom: ${100 * height}%` }, label);
  return element(
    "div.axis",
    element(
      "div.name",
      { title: column.label },
      column.label.split(/(?<=[/_])/).map((part) => [part, element("wbr")]),
    ),
    element(
      "div.strip",
      { "data-axis": index },
      bandsOf(axis, query).map(([low, high]) => element("div.band", { style: bandStyle(low, high) })),
      ticks.map(([at, label]) => tick(heightAt(at), label)),
      axis.hasGaps && tick(GAP_HEIGHT, "(absent)"),
    ),
  );
}

// One plot: it draws a figure with Plotly, keeps its zoom in the view, and leads from a mark to its trial.
//
// A figure has `x` and `y`, each an axis: { key, title, scale, isWhole, isHidden, badEnd }. It has `dots`, each
// { trial, x, y }, and `lines`, each { trial, x: [], y: [] }, in the data's units. A mark may have its own `look`, and
// a `describe(index)` for its tooltip. A dot whose y is NaN is drawn beyond the axis's bad end.

import { paintCrowd } from "tuner/crowd.js";
import { button, element, fill } from "tuner/dom.js";
import { rounded } from "tuner/format.js";
import { colourOf, nearest, tracesOf } from "tuner/marks.js";
import { ticksOf } from "tuner/scale.js";
import { view } from "tuner/view.js";

const SCALE_NOTES = { log: " (log scale)", near: " (stretched)" };
const PLOTS_A_FRAME = 4;
const PADDING = 0.05;
const OFF_SCALE = 0.13; // how far beyond the values
const isTouch = matchMedia("(pointer: coarse)");
const plots = new Map(); // by their element
const due = new Set();
let timer = null;

export class Plot {
  constructor(name, title, { height = 300, maxLeaders = 60, heading = "h3", tools = [] } = {}) {
    Object.assign(this, {
      name,
      height,
      maxLeaders,
      figure: null,
      isVisible: false,
      lines: [],
      dots: [],
      begun: 0,
      drawn: 0,
    });
    this.title = element(heading, title);
    this.reset = button("Reset zoom", { hidden: "" });
    this.canvas = element("div.canvas", { role: "img", "aria-label": title, style: `height: ${height}px` });
    this.tooltip = element("div.tooltip", { hidden: "" });
    this.crowd = element("canvas");
    this.frame = element("div.frame", this.crowd, this.canvas, this.tooltip);
    this.note = element("p.note");
    const top = element("div.bar", this.title, this.reset, tools);
    this.card = element("figure.plot", { "data-plot": name }, top, element("div.scroller", this.frame), this.note);
    this.reset.onclick = () => view.set({ [this.zoomKey]: "" });
    this.canvas.onpointermove = (event) =>
      this.point(event.buttons || isTouch.matches ? null : this.markAt(event), event);
    this.canvas.onpointerleave = () => this.point(null);
    this.canvas.onclick = (event) => {
      const trial = this.markAt(event)?.mark.trial;
      if (trial) view.set({ open: trial.number }, true);
    };
    plots.set(this.canvas, this);
    visibility.observe(this.canvas);
    sizes.observe(this.canvas);
  }

  /** `build(lastFigure)` gives the figure, or a promise of it. It is called when this plot's turn comes. */
  show(build) {
    this.build = build;
    this.card.setAttribute("aria-busy", true);
    due.add(this);
    schedule(0);
  }

  remove() {
    for (const each of [visibility, sizes]) each.unobserve(this.canvas);
    due.delete(this);
    plots.delete(this.canvas);
    Plotly.purge(this.canvas);
    this.card.remove();
  }

  get zoomKey() {
    return `zoom ${this.name} ${this.figure.x.key} ${this.figure.y.key}`;
  }

  async draw() {
    const turn = ++this.begun;
    const figure = await this.build(this.figure);
    if (turn < this.drawn || !plots.has(this.canvas)) return; // a later one's data came sooner
    Object.assign(this, { figure, drawn: turn });
    const zoom = view.list(this.zoomKey).map(Number);
    const isZoomed = zoom.length === 4 && zoom.every(Number.isFinite) && zoom[0] < zoom[1] && zoom[2] < zoom[3];
    this.place(isZoomed ? zoom : null);
    const isStatic = isTouch.matches || figure.x.isHidden; // then a swipe scrolls the page
    const options = {
      displayModeBar: false,
      staticPlot: isStatic,
      doubleClick: false,
      showTips: false,
      showAxisDragHandles: false,
    };
    const layout = this.layout();
    const [lines, dots] = [this.lines, this.dots].map((marks) => leadersAndCrowd(marks, this.maxLeaders));
    paintCrowd(this.crowd, { ...layout, area: this.area, ...this.pixels() }, lines.crowd, dots.crowd);
    await Plotly.react(this.canvas, tracesOf(lines.leaders, dots.leaders), layout, options);
    this.canvas.removeAllListeners?.("plotly_relayout");
    this.canvas.on?.("plotly_relayout", () => this.keepZoom());
    this.reset.hidden = !isZoomed;
    fill(this.note, figure.note);
    figure.afterDrawing?.();
    if (turn === this.begun && !due.has(this)) this.card.removeAttribute("aria-busy");
  }

  /** Sets the ranges and the marks' positions. */
  place(zoom) {
    const { x, y, lines = [], dots = [] } = this.figure;
    const around = ({ scale: { span } }, low, high) => {
      const size = span[1] - span[0] || 1;
      const margin = span[1] > span[0] ? 0 : 0.5;
      return [span[0] - (low + margin) * size, span[1] + (high + margin) * size];
    };
    const hasOffScale = dots.some((dot) => Number.isNaN(dot.y));
    const isBadHigh = y.badEnd !== "low";
    const room = PADDING + (hasOffScale ? OFF_SCALE : 0);
    this.ranges = zoom
      ? [zoom.slice(0, 2).map(x.scale.to), zoom.slice(2).map(y.scale.to)]
      : [
          x.range ?? around(x, 0.04, 0.04),
          y.range ?? around(y, isBadHigh ? PADDING : room, isBadHigh ? room : PADDING),
        ];
    const [[x0, x1], [y0, y1]] = this.ranges;
    this.offScale = hasOffScale && !zoom ? (isBadHigh ? y1 - 0.04 * (y1 - y0) : y0 + 0.04 * (y1 - y0)) : null;
    for (const dot of dots) {
      dot.xAt = x.scale.to(dot.x);
      dot.yAt = Number.isNaN(dot.y) ? (this.offScale ?? Number.NaN) : y.scale.to(dot.y);
    }
    this.dots = dots.filter(({ xAt, yAt }) => x0 <= xAt && xAt <= x1 && y0 <= yAt && yAt <= y1);
    const positions = (values, { scale }) => values.map((value) => (value === null ? null : scale.to(value)));
    this.lines = lines.map((line) => ({ ...line, data: line, x: positions(line.x, x), y: positions(line.y, y) }));
  }

  layout() {
    const { x, y } = this.figure;
    const width = this.canvas.clientWidth;
    const [top, bottom] = x.isHidden ? [0, 0] : [6, 42];
    let yTicks = y.isHidden ? [] : ticksOf(y.scale, this.ranges[1], this.height - top - bottom, y);
    if (this.offScale !== null) {
      const clear = 0.08 * (this.ranges[1][1] - this.ranges[1][0]);
      yTicks = [...yTicks.filter(([at]) => Math.abs(at - this.offScale) > clear), [this.offScale, "no value"]];
    }
    const [left, right] = x.isHidden
      ? [0, 0]
      : [26 + 6.8 * Math.max(2, ...yTicks.map(([, label]) => label.length)), 14];
    this.area = { left, top, width: width - left - right, height: this.height - top - bottom };
    const xTicks = x.isHidden ? [] : ticksOf(x.scale, this.ranges[0], this.area.width, { ...x, isHorizontal: true });
    const axis = (own, range, ticks) => ({
      type: "linear",
      visible: !own.isHidden,
      range: [...range],
      title: { text: escaped(`${own.title ?? ""}${SCALE_NOTES[own.scale.kind] ?? ""}`), standoff: 6 },
      tickvals: ticks.map(([at]) => at),
      ticktext: ticks.map(([, label]) => escaped(label)),
      tickangle: 0,
      ticklabeloverflow: "allow",
      gridcolor: colourOf("grid"),
      zeroline: false,
    });
    return {
      width,
      height: this.height,
      margin: { l: left, r: right, t: top, b: bottom, autoexpand: false },
      xaxis: axis(x, this.ranges[0], xTicks),
      yaxis: axis(y, this.ranges[1], yTicks),
      font: { family: "system-ui, sans-serif", size: 11, color: colourOf("muted") },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      showlegend: false,
      hovermode: false,
    };
  }

  keepZoom() {
    const { xaxis, yaxis } = this.canvas.layout;
    view.set({
      [this.zoomKey]: [...xaxis.range.map(this.figure.x.scale.from), ...yaxis.range.map(this.figure.y.scale.from)],
    });
  }

  pixels() {
    const { left, top, width, height } = this.area;
    const [[x0, x1], [y0, y1]] = this.ranges;
    return { toX: (x) => left + (width * (x - x0)) / (x1 - x0), toY: (y) => top + (height * (y1 - y)) / (y1 - y0) };
  }

  markAt(event) {
    if (!this.area) return null;
    const box = this.canvas.getBoundingClientRect();
    const { toX, toY } = this.pixels();
    const toPixels = (x, y) => [box.left + toX(x), box.top + toY(y)];
    const lines = this.lines.filter((line) => line.trial || line.describe);
    return nearest(lines, this.dots, [event.clientX, event.clientY], toPixels, isTouch.matches ? 24 : 12);
  }

  point(found, event) {
    this.tooltip.hidden = !found;
    this.canvas.classList.toggle("leads", Boolean(found?.mark.trial));
    if (!found) return;
    const { trial, describe, data = found.mark } = found.mark;
    const value = (name) => {
      const [axis, at] = [this.figure[name], found.index === undefined ? data[name] : data[name][found.index]];
      return `${axis.title}: ${axis.scale.options?.[Math.round(at)] ?? (Number.isNaN(at) ? "no value" : rounded(at / (axis.unit ?? 1), 7))}`;
    };
    const heading = trial && `${trial.name ?? trial.id}, ${trial.outcome}${trial.rank ? `, rank ${trial.rank}` : ""}`;
    fill(this.tooltip, [heading, describe?.(found.index) ?? `${value("x")}\n${value("y")}`].filter(Boolean).join("\n"));
    const x = Math.min(event.clientX + 14, innerWidth - this.tooltip.offsetWidth - 8);
    Object.assign(this.tooltip.style, { left: `${x}px`, top: `${event.clientY + 14}px` });
  }
}

/** Marks come best first. One that is of no trial is never in the crowd. */
function leadersAndCrowd(marks, limit) {
  const isLeader = (mark, index) => index < limit || !mark.trial;
  return { leaders: marks.filter(isLeader), crowd: marks.filter((mark, index) => !isLeader(mark, index)) };
}

/** Plotly reads tags in text, and dollar signs as mathematics. */
function escaped(text) {
  return text.replace(/[&<>$]/g, (character) => `&#${character.charCodeAt(0)};`);
}

/** Plots are drawn a few at a time, so that the reader's input comes between them. Those out of view wait for a lull. */
function schedule(delayMs, isLull = false) {
  clearTimeout(timer);
  timer = setTimeout(() => {
    const visible = [...due].filter((plot) => plot.isVisible);
    const next = visible.length ? visible.slice(0, PLOTS_A_FRAME) : [...due].slice(0, isLull ? 1 : 0);
    for (const plot of next) {
      due.delete(plot);
      plot.draw();
    }
    if (due.size) schedule(next.length ? 0 : 400, isLull || !next.length);
  }, delayMs);
}

function redraw(plot) {
  if (plot?.build) plot.show(plot.build);
}

const visibility = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) if (plots.has(target)) plots.get(target).isVisible = isIntersecting;
  if (due.size) schedule(0);
});
const sizes = new ResizeObserver((entries) => {
  for (const { target } of entries)
    if (target.layout && target.layout.width !== target.clientWidth) redraw(plots.get(target));
});
view.onChange((names) => {
  for (const plot of plots.values()) if (plot.figure && names.includes(plot.zoomKey)) redraw(plot);
});
matchMedia("(prefers-color-scheme: dark)").onchange = () => plots.forEach(redraw);

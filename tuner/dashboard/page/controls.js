// The search box, the buttons for statuses and options, and the menus that choose what is plotted.

import { button, element, fill } from "tuner/dom.js";
import { OUTCOMES } from "tuner/experiment.js";
import { counted, shortened } from "tuner/format.js";
import { symbolOf } from "tuner/pieces.js";
import { view } from "tuner/view.js";

const MAX_OPTIONS = 8;
const MAX_GROUPS = 8;

/** A menu for one name of the view. */
export class Menu {
  constructor(label, name) {
    this.select = element("select");
    this.select.onchange = () => view.set({ [name]: this.select.value });
    this.element = element("label.menu", element("span", label), this.select);
  }

  /** `options` are pairs of a value and its text. */
  show(options, chosen) {
    fill(
      this.select,
      options.map(([value, text]) => element("option", { value }, text)),
    );
    this.select.value = options.some(([value]) => value === chosen) ? chosen : options[0]?.[0];
  }
}

export class Controls {
  constructor() {
    const hints = { placeholder: "Select, as in: adam lr<0.001", autocapitalize: "off", spellcheck: "false" };
    this.input = element("input", { id: "search", type: "search", "aria-label": "Select trials" }, hints);
    this.input.oninput = () => view.set({ q: this.input.value, page: "" });
    this.count = element("span", { id: "count", role: "status" });
    this.problem = element("p.problem", { role: "status" });
    this.menus = {
      metric: new Menu("Metric", "metric"),
      x: new Menu("Against", "x"),
      scale: new Menu("Scale", "scale"),
    };
    const menus = element(
      "div.menus",
      Object.values(this.menus).map((menu) => menu.element),
    );
    this.search = element("div.search", { role: "search" }, this.input, this.count, this.problem);
    this.options = element("div.options");
    this.rest = element("div.controls", this.options, menus);
  }

  show({ experiment, query, selected, metric }) {
    if (this.input.value !== query.text) this.input.value = query.text;
    const all = counted(experiment.trials.length, "trial");
    fill(
      this.count,
      query.text ? [`${selected.length.toLocaleString("en")} of ${all} `, button("Clear", { "data-select": "" })] : all,
    );
    fill(this.problem, query.problem);
    const toggle = (column, option, ...label) =>
      button(label, {
        "data-select": query.toggled(column, option),
        "aria-pressed": String(query.optionsOf(column).includes(option)),
      });
    const group = (name, buttons) =>
      element("div.group", { role: "group", "aria-label": name }, element("span.note", shortened(name, 30)), buttons);
    const present = new Set(experiment.trials.map((trial) => trial.outcome));
    const statuses = OUTCOMES.filter(
      (outcome) => present.has(outcome) || query.optionsOf(experiment.status).includes(outcome),
    );
    const hasFewOptions = ({ options, isNumeric, isDiscrete }) =>
      options?.length <= MAX_OPTIONS && (isDiscrete || !isNumeric);
    fill(
      this.options,
      group(
        "status",
        statuses.map((outcome) => toggle(experiment.status, outcome, symbolOf(outcome), outcome)),
      ),
      experiment.parameters
        .filter(hasFewOptions)
        .slice(0, MAX_GROUPS)
        .map((column) =>
          group(
            column.label,
            column.options.map((option) => toggle(column, option, shortened(option, 24))),
          ),
        ),
    );
    this.menus.metric.show(
      experiment.metrics.map(({ name }) => [name, name]),
      metric?.name,
    );
    this.menus.x.show(
      [
        ["", "iterations"],
        ["time", "time"],
        ["compute", "compute"],
      ],
      view.get("x"),
    );
    this.menus.scale.show(
      [
        ["", "automatic"],
        ["linear", "linear"],
        ["log", "log"],
        ["near", "near the best"],
      ],
      view.get("scale"),
    );
  }
}

// The view of one trial, or of a few side by side.

import { button, copyButton, element, fill } from "tuner/dom.js";
import { curvesFigure } from "tuner/figures.js";
import { counted, exactText } from "tuner/format.js";
import { Gallery } from "tuner/gallery.js";
import { checkpointLines, configBlock, copyable, legendOf, symbolOf, withLinks } from "tuner/pieces.js";
import { view } from "tuner/view.js";

export const MAX_SIDE_BY_SIDE = 6;
const MAX_PLOTS = 12;

export class TrialView {
  constructor(experiment, source) {
    Object.assign(this, { experiment, source, trials: [] });
    [this.title, this.summary, this.details] = [
      element("h2", { id: "trial-title" }),
      element("div"),
      element("div.details"),
    ];
    const plots = element("div.gallery");
    this.gallery = new Gallery(plots, { height: 240 });
    const close = button("Close");
    const top = element("div.bar", this.title, close);
    this.dialog = element(
      "dialog",
      { "aria-labelledby": "trial-title" },
      element("div", top, this.summary, plots, this.details),
    );
    this.dialog.onclick = ({ target }) => [close, this.dialog].includes(target) && view.set({ open: "" });
    this.dialog.onclose = () => this.dialog.open || view.set({ open: "" });
  }

  async show(metric) {
    const { experiment, source } = this;
    const trials = view
      .list("open")
      .map((number) => experiment.trials[number])
      .filter((each) => each?.id)
      .slice(0, MAX_SIDE_BY_SIDE);
    const ids = (list) => String(list.map((trial) => trial.id));
    if (ids(trials) !== ids(this.trials)) {
      this.details.replaceChildren();
      this.dialog.scrollTop = 0;
    }
    const purpose = `${metric?.name} ${view.get("x")} ${view.get("scale")}`;
    const hasChanged =
      purpose !== this.purpose ||
      trials.length !== this.trials.length ||
      trials.some((each, index) => each !== this.trials[index]);
    Object.assign(this, { trials, purpose });
    if (!trials.length) {
      this.gallery.show([]);
      return this.dialog.close();
    }
    if (!this.dialog.open) this.dialog.showModal();
    fill(this.title, trials.map((trial) => trial.name ?? trial.id).join(", "));
    fill(this.summary, trials.length > 1 ? this.differences(trials) : this.values(trials[0]));
    if (hasChanged) this.showCurves(trials, metric);
    const details = await Promise.all(trials.map((trial) => source.details(trial)));
    if (ids(trials) !== ids(this.trials) || details.includes(undefined)) return;
    const outputs = () => [...this.details.querySelectorAll(".output")];
    const wasScrolledUp = outputs().map((each) => each.scrollTop + each.clientHeight < each.scrollHeight - 4);
    fill(
      this.details,
      trials.map((trial, index) =>
        element("section", trials.length > 1 && element("h2", trial.id), this.story(trial, details[index])),
      ),
    );
    for (const [index, each] of outputs().entries()) if (!wasScrolledUp[index]) each.scrollTop = each.scrollHeight;
  }

  showCurves(trials, chosen) {
    const reported = this.experiment.metrics.filter((metric) =>
      trials.some((trial) => trial.iterations > 1 && metric.isReportedBy(trial)),
    );
    const metrics = reported.filter((metric, index) => index < MAX_PLOTS || metric === chosen);
    const build = (metric) => async (last) => {
      const figure = curvesFigure(trials, await this.source.curves(metric.name, trials, true), metric, last, true);
      return { ...figure, note: trials.length > 1 ? legendOf(trials.map((trial) => trial.id)) : null };
    };
    this.gallery.show(
      metrics.map((metric) => ({
        name: `${trials.map((t) => t.id).join(" ")} ${metric.name}`,
        title: metric.name,
        build: build(metric),
      })),
    );
  }

  values(trial) {
    const { columns, parameters } = this.experiment;
    const shown = columns.filter(
      (column) =>
        !parameters.includes(column) && !["trial", "reason"].includes(column.key) && column.cell(trial) !== undefined,
    );
    const value = (column) => [column.key === "status" && symbolOf(trial.outcome), exactText(column.cell(trial))];
    return element(
      "dl.values",
      shown.map((column) => element("div", element("dt", column.label), element("dd", value(column)))),
    );
  }

  differences(trials) {
    const { columns, constants } = this.experiment;
    const rows = [...columns.slice(1), ...constants].map((column) => ({
      column,
      texts: trials.map((trial) => exactText(column.cell(trial))),
    }));
    const groups = Map.groupBy(
      rows.filter(({ texts }) => texts.some(Boolean)),
      ({ column, texts }) =>
        new Set(texts).size === 1 ? "same" : column.key.startsWith("config/") ? "config" : "results",
    );
    const table = (caption, group = []) =>
      element(
        "div.scroller",
        element(
          "table.differences",
          element("caption", caption),
          element(
            "tr",
            element("td"),
            trials.map((trial) => element("th", { scope: "col" }, trial.id)),
          ),
          group.map(({ column, texts }) =>
            element(
              "tr",
              element("th", { scope: "row" }, column.label),
              texts.map((text) => element("td", text)),
            ),
          ),
        ),
      );
    const same = groups.get("same") ?? [];
    return [
      groups.has("config")
        ? table("What differs in the config", groups.get("config"))
        : element("p", "Their configs are the same."),
      table("What differs in the results", groups.get("results")),
      same.length > 0 &&
        element("details", element("summary", `${counted(same.length, "value")} that they share`), table("", same)),
    ];
  }

  story(trial, details) {
    const { overview, trials } = this.experiment;
    if (!details)
      return [
        element("p", "This report leaves out its details. This command has them:"),
        copyable(`tuner explain ${quotedForShell(overview.location)} ${trial.id}`),
      ];
    const { ending, story, failures, later, output, folder, seed } = details;
    const earlier = (trial.failures ?? 0) - failures.length;
    const where = this.source.isLive
      ? "It is shown only through the link with the token, which `tuner dashboard` printed."
      : "This report leaves it out.";
    return [
      element("h3", "What happened"),
      element(
        "ul.story",
        [...story, ending].map((line) => element("li", withLinks(line, trials))),
      ),
      earlier > 0 &&
        element("p.note", `${counted(earlier, "earlier failure")} can be read in error.txt, in its folder.`),
      failures.map(({ attempt, iteration, error }) => [
        element(
          "div.bar",
          element("h3", `Attempt ${attempt} failed, after ${counted(iteration, "iteration")}`),
          copyButton("Copy", error),
        ),
        element("pre.error", { tabindex: 0 }, error),
      ]),
      configBlock(element("h3", "Config"), details),
      later && [
        element("p.note", "That config gave its value. Since then it has had this one:"),
        element("pre.config", later),
      ],
      checkpointLines(details, trial),
      element("p.note", `Folder. Its seed was ${seed}.`),
      copyable(folder),
      element("h3", "The end of its output"),
      output === null
        ? element("p.note", `${where} All of it is in output.log, in its folder.`)
        : element("pre.output", { tabindex: 0 }, output || "It has printed nothing."),
    ];
  }
}

function quotedForShell(text) {
  return /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'"'"'`)}'`;
}

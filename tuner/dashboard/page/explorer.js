// The page of one experiment. It makes one selection, and has every part show that.

import { answer, importance } from "tuner/answer.js";
import { Controls, Menu } from "tuner/controls.js";
import { button, element, fill } from "tuner/dom.js";
import { Experiment } from "tuner/experiment.js";
import { learningCurves, lineage, progress, scatter, schedule, timeline } from "tuner/figures.js";
import { Gallery } from "tuner/gallery.js";
import { Parallel } from "tuner/parallel.js";
import { header, symbolOf, trialLink } from "tuner/pieces.js";
import { Query } from "tuner/query.js";
import { Table } from "tuner/table.js";
import { MAX_SIDE_BY_SIDE, TrialView } from "tuner/trial.js";
import { view } from "tuner/view.js";

const MAX_SLICES = 24;
const MAX_COLUMNS = 80;
const OF_THE_SCENE = ["q", "metric", "x", "scale", "across", "up"];
const LEGEND =
  "★ is the best, larger marks and thicker lines are the next best, and the other shapes are the statuses above. Click any to open its trial.";

export class Explorer {
  constructor(main, source, report) {
    Object.assign(this, {
      source,
      report,
      experiment: new Experiment(),
      controls: new Controls(),
      parallel: new Parallel(),
    });
    this.trialView = new TrialView(this.experiment, source);
    this.table = new Table({ noun: "trials", contentOf: cellContent });
    this.pair = { across: new Menu("Across", "across"), up: new Menu("Up", "up") };
    const gallery = (classes, options) => new Gallery(element(`div.gallery${classes}`), options);
    this.galleries = {
      first: gallery(""),
      slices: gallery(".small", { height: 220, maxLeaders: 30 }),
      last: gallery(""),
    };
    this.parts = {
      header: element("header"),
      answer: element("div.answers"),
      importance: element("figure.plot"),
      picked: element("span"),
      slices: element("h2"),
    };
    const { first, slices, last } = this.galleries;
    main.replaceChildren(
      this.parts.header,
      this.parts.answer,
      this.controls.search,
      this.controls.rest,
      element("p.note", LEGEND),
      first.container,
      this.parallel.card,
      element(
        "section.card",
        { id: "trials" },
        element("div.bar", element("h2", "Trials"), this.parts.picked),
        this.table.element,
      ),
      this.parts.importance,
      this.parts.slices,
      slices.container,
      last.container,
      element(
        "footer.note",
        report && `Written ${report.written}. It leaves out ${report.left_out.join("; ") || "nothing"}.`,
      ),
      this.trialView.dialog,
    );
    view.onChange((names) => this.onView(names));
  }

  /** Gives a notice for the reader, if there is one. */
  onUpdate(update) {
    this.experiment.update(update);
    const { name, phase, goals, scope, settings, location } = update.overview;
    const aims = [
      ...goals.map(([metric, mode]) => `${mode}imise ${metric}`),
      ...(scope === "all" ? ["each trial counts by its best value"] : []),
    ];
    fill(this.parts.header, header(name, phase, [location, ...aims, ...settings].join(" · ")));
    if (update.is_whole || update.trials.length) this.showScene();
    this.showAnswer();
    this.trialView.show(this.scene.metric);
    return phase === "interrupted" ? "No driver is running this experiment, and it has not finished." : null;
  }

  onInsights(insights) {
    this.experiment.insights = insights;
    this.showAnswer();
    this.showLastPlots();
  }

  onView(names) {
    if (!this.scene) return;
    if (names.some((name) => OF_THE_SCENE.includes(name))) this.showScene();
    if (names.includes("metric")) this.showAnswer();
    if (names.includes("picked")) this.showPicked();
    if (names.some((name) => ["open", "x", "scale"].includes(name))) this.trialView.show(this.scene.metric);
  }

  showAnswer() {
    fill(this.parts.answer, answer(this.experiment));
    fill(this.parts.importance, importance(this.experiment, this.scene.metric));
  }

  showScene() {
    const { experiment, source } = this;
    const query = new Query(view.get("q"), experiment);
    const selected = query.filter(experiment.bestFirst);
    const metric = experiment.metrics.find(({ name }) => name === view.get("metric")) ?? experiment.metrics[0];
    const scene = { experiment, source, query, selected, configs: experiment.oneOfEachConfig(selected), metric };
    this.scene = scene;
    this.controls.show(scene);
    this.table.show(selected, [...experiment.columns.slice(0, -1).slice(0, MAX_COLUMNS), experiment.columns.at(-1)]);
    this.showPicked();
    const hasCurves = metric && experiment.trials.some((trial) => trial.iterations > 1);
    this.galleries.first.show(
      [
        experiment.hasFront && this.pairPlot(),
        metric && { name: "progress", title: "Each trial's value", build: (last) => progress(scene, last) },
        hasCurves && { name: "curves", title: "Learning curves", build: (last) => learningCurves(scene, last) },
      ].filter(Boolean),
    );
    const parameters = metric ? experiment.parameters.slice(0, MAX_SLICES) : [];
    this.parallel.card.hidden = !parameters.length;
    if (parameters.length) this.parallel.show(scene);
    fill(this.parts.slices, parameters.length > 0 && `${metric.plotted.label} against each parameter`);
    this.galleries.slices.show(
      parameters.map((column) => ({
        name: column.key,
        title: column.label,
        build: (last) => scatter(scene, column, metric.plotted, last),
      })),
    );
    this.showLastPlots();
  }

  showLastPlots() {
    const { experiment, scene } = this;
    const stints = experiment.insights?.lineage?.stints ?? [];
    const isKnown = experiment.insights?.trials <= experiment.trials.length; // they may be a moment ahead of the rows
    const scheduled = stints.length && isKnown ? experiment.parameters.slice(0, 8) : [];
    this.galleries.last.show(
      [
        !experiment.hasFront && scene.metric && this.pairPlot(),
        experiment.trials.length > 0 && { name: "timeline", title: "Worker timeline", build: () => timeline(scene) },
        stints.length > 0 && isKnown && { name: "lineage", title: "Lineage", build: () => lineage(scene) },
        ...scheduled.map((column) => ({
          name: `schedule ${column.key}`,
          title: `${column.label} of the best weights`,
          build: () => schedule(scene, column),
        })),
      ].filter(Boolean),
    );
  }

  /** With several objectives it starts as the Pareto front. */
  pairPlot() {
    const { experiment, scene } = this;
    const metrics = experiment.metrics.map((column) => column.plotted);
    const own = experiment.columns.filter(({ key }) => key === "seconds" || key === "iterations");
    const columns = [...metrics, ...experiment.parameters, ...own];
    const defaults = experiment.hasFront
      ? metrics
      : experiment.parameters.length > 1
        ? experiment.parameters
        : [own[1], scene.metric.plotted];
    const [x, y] = Object.entries(this.pair).map(([name, menu], index) => {
      const chosen = columns.find(({ key }) => key === view.get(name)) ?? defaults[index];
      menu.show(
        columns.map(({ key, label }) => [key, label]),
        chosen.key,
      );
      return chosen;
    });
    const title = experiment.hasFront ? "Pareto front" : "Any two columns";
    return {
      name: "pair",
      title,
      tools: Object.values(this.pair).map((menu) => menu.element),
      build: (last) => scatter(scene, x, y, last),
    };
  }

  showPicked() {
    const picked = view.list("picked").filter((number) => this.experiment.trials[number]?.id);
    const hint = element("span.note", `Pick 2 to ${MAX_SIDE_BY_SIDE} trials to see them side by side.`);
    const fits = picked.length > 1 && picked.length <= MAX_SIDE_BY_SIDE;
    const clear = picked.length > 0 && button("Pick none", { "data-unpick": "" });
    fill(
      this.parts.picked,
      fits ? button(`Compare ${picked.length} trials`, { "data-open": picked }) : hint,
      " ",
      clear,
    );
  }
}

function cellContent(trial, column, text) {
  if (column.key === "trial") return trialLink(trial, text);
  return [column.key === "status" && symbolOf(trial.outcome), text];
}

// The pages of several experiments: the list of those in a folder, and the comparison of some.

import { metricAxis, timeAxis } from "tuner/axes.js";
import { element, fill } from "tuner/dom.js";
import { counted, rounded } from "tuner/format.js";
import { Gallery } from "tuner/gallery.js";
import { seriesLook } from "tuner/marks.js";
import { header, legendOf, listOf } from "tuner/pieces.js";
import { ask, poll } from "tuner/source.js";
import { Table } from "tuner/table.js";
import { view } from "tuner/view.js";

const SLOW_POLL_MS = 5000;
const columnsOf = (names) => names.map((name) => ({ key: name, label: name, cell: (row) => row.cells[name] }));
const rowOf = (cells) => ({ cells, pickId: encodeURIComponent(cells.experiment) });

function linkingTo(nameOf) {
  return (row, column, text) => {
    const name = column.key === "experiment" && nameOf(row);
    return name ? element("a", { href: `?${new URLSearchParams({ experiment: name })}` }, text) : text;
  };
}

export function showList(main) {
  const [top, action] = [element("header"), element("span")];
  const table = new Table({ noun: "experiments", contentOf: linkingTo((row) => row.cells.experiment) });
  main.replaceChildren(
    top,
    element("section.card", element("div.bar", element("h2", "Experiments"), action), table.element),
  );
  const summaries = new Map();
  let names = [];
  const show = () => {
    const problems = [...summaries.values()].some((summary) => summary.problem) ? ["problem"] : [];
    const columns = columnsOf(["experiment", "state", "goal", "best", "trials", "elapsed_s", ...problems]);
    table.show(
      names.map((name) => rowOf({ experiment: name, ...summaries.get(name) })),
      columns,
    );
    const picked = names.filter((name) => view.list("picked").includes(encodeURIComponent(name)));
    const href = `?${new URLSearchParams(picked.map((name) => ["compare", name]))}`;
    const link = element("a.button", { href }, `Compare ${picked.length} experiments`);
    fill(action, picked.length > 1 ? link : element("span.note", "Pick two or more to compare them."));
  };
  view.onChange((changed) => changed.includes("picked") && show());
  const readAll = async () => {
    const listed = await ask("update");
    fill(top, header("Experiments", null, listed.location));
    const isFirst = !names.length;
    names = listed.experiments;
    for (const name of names) {
      if (isFirst) show(); // each takes a reading of its journal, so they are shown as they come
      summaries.set(name, await ask("listing", { experiment: name }));
    }
  };
  poll(readAll, show, SLOW_POLL_MS);
}

/** Without `content` it follows the server. */
export function showComparison(main, content) {
  const [top, notes, plots] = [element("header"), element("div"), element("div.gallery.wide")];
  const picked = [...new Set(new URLSearchParams(location.search).getAll("compare"))];
  let rows = [];
  const table = new Table({
    noun: "experiments",
    contentOf: linkingTo((row) => !content && picked[rows.indexOf(row)]),
    canPick: false,
  });
  const gallery = new Gallery(plots, { height: 400, heading: "h2" });
  main.replaceChildren(
    top,
    notes,
    plots,
    element("section.card", element("h2", "Experiments, and what differs"), table.element),
  );
  const show = (comparison) => {
    const subtitle = "Compute is the time that trials ran, including those that failed or were restarted.";
    fill(top, header(`Comparison of ${counted(comparison.rows.length, "experiment")}`, null, subtitle));
    fill(notes, listOf("Notes", comparison.notes));
    rows = comparison.rows.map((cells, index) => ({ cells, pickId: String(index) }));
    table.show(rows, columnsOf(comparison.columns));
    gallery.show(
      comparison.goals.map((goal) => ({
        name: `${goal.mode} ${goal.metric}`,
        title: `${goal.mode === "min" ? "Lowest" : "Highest"} ${goal.metric} so far`,
        build: (last) => bestAgainstCompute(goal, comparison.rows, last),
      })),
    );
  };
  if (content) show(content);
  else poll(() => ask("comparison"), show, SLOW_POLL_MS);
}

/** Each record is the compute spent, the value and the trial. */
function bestAgainstCompute({ metric, mode, records }, rows, last) {
  const lines = [];
  const dots = [];
  for (const [index, own] of records.entries()) {
    const look = seriesLook(index);
    const ends = [...own.slice(1).map(([spent]) => spent), rows[index].compute_s];
    lines.push({
      look,
      x: own.flatMap(([spent], at) => [spent, ends[at]]),
      y: own.flatMap(([, value]) => [value, value]),
    });
    for (const [x, y, trial] of own)
      dots.push({ look, x, y, describe: () => `${rows[index].experiment}\n${trial}: ${rounded(y, 7)}` });
  }
  const values = dots.map((dot) => dot.y).sort((a, b) => (mode === "min" ? a - b : b - a));
  return {
    x: timeAxis(
      "compute of all trials",
      lines.flatMap((line) => line.x),
    ),
    y: metricAxis({ key: metric, label: metric, mode }, values, values, last?.y),
    lines,
    dots,
    note: legendOf(rows.map((row, index) => records[index].length > 0 && row.experiment)),
  };
}

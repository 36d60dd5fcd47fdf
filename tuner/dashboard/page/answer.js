// The top of the page: the best config, what is tied with it, what it cost, and what to do next.

import { button, element } from "tuner/dom.js";
import { OUTCOMES } from "tuner/experiment.js";
import { counted, duration, formatterFor, rounded } from "tuner/format.js";
import { checkpointLines, configBlock, copyable, listOf, trialLink, withLinks } from "tuner/pieces.js";

const CAVEATS = {
  "stopped early": "It was stopped early, so this is not its value at full length.",
  "cut short": "It was cut short, so this is not its value at full length.",
  diverged: "It diverged later.",
  running: "It is still running.",
  paused: "It is paused.",
  waiting: "It has not finished.",
};

export function answer(experiment) {
  const { overview, insights, trials } = experiment;
  const linked = (sentence) => withLinks(sentence, trials);
  const isCurrent = insights?.phase === overview.phase;
  const steps = isCurrent ? insights.steps : [];
  const winner = trials[overview.leaders[0]?.number];
  const asOf =
    insights && insights.trials < trials.length
      ? [element("span.note", `As of ${counted(insights.trials, "trial")}.`)]
      : [];
  const findings = [...(insights?.findings ?? []), ...overview.warnings.map((warning) => `Warning: ${warning}`)].map(
    linked,
  );
  return [
    element(
      "section.card",
      { id: "answer", "aria-label": "The answer" },
      insights?.verdict.length > 0 && element("pre.verdict", insights.verdict.join("\n")),
      winner
        ? winnerLines(experiment, winner)
        : experiment.hasFront
          ? frontLines(experiment)
          : element("h2", "There is no best trial."),
      element("p", costOf(experiment, winner)),
      winner && [checkpointLines(overview.best, winner)],
    ),
    winner &&
      element(
        "section.card",
        { id: "best-config" },
        configBlock(element("h2", "Best config"), overview.best),
        insights?.lineage?.stints.length > 1 &&
          element("p.note", "Its weights were trained with other configs before this one. The last plots show those."),
      ),
    listOf(
      "What to do next",
      steps.map(({ why, command }) => [linked(why), command && copyable(command)]),
    ),
    listOf("Findings", insights ? (findings.length ? [...findings, ...asOf] : []) : ["They are being worked out…"]),
    listOf("What happened", (insights?.history ?? []).map(linked)),
  ];
}

function winnerLines({ overview, trials }, winner) {
  const [first, ...rest] = overview.leaders;
  const [[metric, mode]] = overview.goals;
  const show = formatterFor([first.mean, rest[0]?.mean], 6);
  const withError = ({ mean, sem }) => show(mean) + (sem === null ? "" : ` ± ${rounded(sem, 2)}`);
  const whose =
    overview.repeats > 1 ? `The mean of ${first.n} of ${overview.repeats} repeats of the config of ` : "Trial ";
  const when = overview.scope === "all" ? `, the best of its ${winner.iterations}` : "";
  const caveat =
    CAVEATS[winner.outcome] ?? (winner.extended ? "It was extended, so it may have trained longer than the rest." : "");
  const named = (leader) => [trialLink(trials[leader.number]), ` (${withError(leader)})`];
  return [
    element("h2", `${mode === "min" ? "Lowest" : "Highest"} ${metric}`),
    element("p.value", withError(first)),
    element("p", whose, trialLink(winner), `, at iteration ${winner.at}${when}. ${caveat}`),
    rest.length > 0 && element("p", { id: "ties" }, ties(first, rest, named)),
  ];
}

function ties(first, rest, named) {
  const judged = rest.filter((leader) => leader.is_judged);
  const why =
    first.n > 1 && rest[0].n > 1 ? "They trained for different lengths" : "One trial says nothing about noise";
  if (!judged.length) return ["Next is ", named(rest[0]), `. ${why}, so they may be tied.`];
  const tied = judged.filter((leader) => leader.tied);
  const unknown = rest.length - judged.length;
  const open = unknown
    ? ` ${counted(unknown, "other config")} cannot be judged, for one trial or another length of training.`
    : "";
  if (!tied.length) return ["It is ahead by more than noise. Next is ", named(judged[0]), `.${open}`];
  const more = tied.length > 3 ? `, and ${tied.length - 3} more of the next ${rest.length}` : "";
  const all = [first, ...tied].map((leader) => `t${leader.number}`).join(" ");
  const listed = tied.slice(0, 3).map((leader, index) => [index ? ", " : "", named(leader)]);
  return [
    element("strong", "Tied"),
    " within noise with ",
    listed,
    `${more}.${open} `,
    button("Select these", { "data-select": all }),
  ];
}

function frontLines({ configs }) {
  const count = configs.filter((trial) => trial.band === "best").length;
  return [
    element("h2", "Pareto front"),
    element("p.value", counted(count, "trial")),
    element(
      "p",
      "No other trial beats one of these in every objective. ",
      button("Select these", { "data-select": "front=yes" }),
    ),
  ];
}

function costOf({ overview, trials }, winner) {
  const groups = Map.groupBy(trials, (trial) => trial.outcome);
  const parts = OUTCOMES.filter((outcome) => groups.has(outcome)).map(
    (each) => `${groups.get(each).length.toLocaleString("en")} ${each}`,
  );
  const planned = overview.max_trials > trials.length ? ` of ${overview.max_trials.toLocaleString("en")}` : "";
  const found = winner ? ` The best came after ${duration(winner.moment[2])} of it.` : "";
  const spent = `${duration(overview.compute_s)} of compute, in ${duration(overview.elapsed_s)}.`;
  return `${counted(trials.length, "trial")}${planned}${parts.length ? `: ${parts.join(", ")}` : ""}. ${spent}${found}`;
}

export function importance({ insights, trials }, metric) {
  const [name, found] = insights?.importance.find(([name]) => name === metric?.name) ?? insights?.importance[0] ?? [];
  if (!found) return null;
  const rows = Object.entries(found.shares)
    .sort(([, a], [, b]) => b - a)
    .slice(0, 12)
    .map(([parameter, share]) => [
      element("span", { title: parameter }, parameter),
      element("div.share", element("div", { style: `width: ${100 * share}%` })),
      element("span", `${Math.round(100 * share)}%`),
    ]);
  const asOf = insights.trials < trials.length ? ` As of ${counted(insights.trials, "trial")}.` : "";
  return [
    element("h3", `Importance for ${name}`),
    found.doubt && element("p.doubt", found.doubt),
    element(found.doubt ? "div.shares.doubtful" : "div.shares", rows),
    rows.length > 0 && element("p.note", `${found.notes.join(" ")} It does not follow the selection.${asOf}`),
  ];
}

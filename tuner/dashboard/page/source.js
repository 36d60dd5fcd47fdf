// Where the data comes from: a report holds it, and a dashboard's server is asked for it.

import { notify, pause, pointerReleased } from "tuner/dom.js";

const POLL_MS = 1000;
const PATIENCE_MS = 10_000;
const NO_CURVE = [[], [], [], []];

export class Report {
  constructor(content) {
    this.content = content;
    this.isLive = false;
  }

  follow(onUpdate, onInsights) {
    onUpdate(this.content.update);
    onInsights(this.content.insights);
  }

  async curves(metric, trials) {
    return trials.map(({ number }) => {
      const own = JSON.parse(this.content.curves[number] ?? "{}");
      return Object.hasOwn(own, metric) ? own[metric] : NO_CURVE;
    });
  }

  /** Null if the report has left them out. */
  async details({ number }) {
    const details = JSON.parse(this.content.details[number] ?? "null");
    return details && { ...details, output: JSON.parse(this.content.outputs[number] ?? "null") };
  }
}

export class Server {
  constructor() {
    this.isLive = true;
    this.known = new WeakMap(); // by a trial's row, which an update replaces: its curves so far
  }

  follow(onUpdate, onInsights) {
    let cursor = "";
    let due = "";
    let shown = "";
    let isAsking = false;
    const askForInsights = async () => {
      isAsking = true;
      const insights = await ask("insights").catch(() => null); // the updates say what is wrong
      await pointerReleased();
      if (insights && insights.milestone !== shown) onInsights(insights);
      [shown, isAsking] = [insights?.milestone ?? shown, false];
    };
    poll(
      () => ask("update", { cursor }, cursor ? AbortSignal.timeout(PATIENCE_MS) : null),
      (update) => {
        [cursor, due] = [update.cursor, update.milestone];
        const notice = onUpdate(update);
        if (due !== shown && !isAsking) askForInsights();
        return notice;
      },
    );
  }

  async curves(metric, trials, isWhole = false) {
    const key = `${isWhole} ${metric}`;
    const missing = trials.filter((trial) => !this.known.get(trial)?.has(key));
    if (missing.length) {
      const wanted = { metric, trials: missing.map((trial) => trial.number), ...(isWhole && { whole: 1 }) };
      const found = await ask("curves", wanted).catch(() => null);
      for (const trial of found ? missing : []) {
        this.known.set(trial, (this.known.get(trial) ?? new Map()).set(key, found[trial.number]));
      }
    }
    return trials.map((trial) => this.known.get(trial)?.get(key) ?? NO_CURVE);
  }

  details({ number }) {
    return ask("trial", { trials: number }).catch(() => undefined);
  }
}

/** Moves the token from the address to this origin's storage, so that a link to a view can be passed on. */
export function keepToken(isValid) {
  const search = new URLSearchParams(location.search);
  if (!search.has("token")) return;
  if (isValid) localStorage.setItem("token", search.get("token"));
  search.delete("token");
  history.replaceState(null, "", `${location.pathname}${search.size ? `?${search}` : ""}${location.hash}`);
}

class Refusal extends Error {}

export async function ask(route, more = {}, signal = null) {
  const search = new URLSearchParams([...Object.entries(more), ...new URLSearchParams(location.search)]);
  const headers = { Authorization: `token ${encodeURIComponent(localStorage.getItem("token"))}` };
  const response = await fetch(`${route}.json?${search}`, { headers, signal });
  if (!response.ok) throw new Refusal(await response.text());
  return response.json();
}

/** Asks again and again. `show` is given each answer, and may return a notice for the reader. */
export async function poll(request, show, intervalMs = POLL_MS) {
  let answeredAt = null;
  for (;;) {
    const answer = await request().catch((error) => error);
    await pointerReleased();
    if (answer instanceof Error) {
      const since = answeredAt ? ` This is the state at ${answeredAt.toLocaleTimeString()}.` : "";
      notify((answer instanceof Refusal ? answer.message : "The dashboard's server does not answer.") + since);
    } else {
      answeredAt = new Date();
      notify(show(answer));
    }
    await pause(intervalMs);
  }
}

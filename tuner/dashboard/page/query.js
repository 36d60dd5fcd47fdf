// The selection, as the text in the search box. Typing, brushing and the option buttons all edit this one text.

import { OUTCOMES } from "tuner/experiment.js";
import { exactText, numberIn } from "tuner/format.js";

const WORD = String.raw`(?:"(?:[^"\\]|\\.)*"|stopped early\b|cut short\b|\[[^\]]*\]|[^\s<>=!,"]+)`;
const LIST = String.raw`${WORD}(?:,\s*${WORD}(?![^\s,]*\s*[<>=!]))*`;
const TERM = new RegExp(String.raw`(${WORD})(?:\s*(<=|>=|[<>])\s*(${WORD})?|\s*(!=|==?)\s*(${LIST})?)?`, "gi");
const ENDED = OUTCOMES.slice(0, 4);
const STATUS_WORDS = { finished: ENDED, terminated: ENDED, error: ["failed"], pending: ["waiting"] };
const COMPARISONS = { "<": (a, b) => a < b, "<=": (a, b) => a <= b, ">": (a, b) => a > b, ">=": (a, b) => a >= b };

export class Query {
  constructor(text, experiment) {
    this.text = text;
    this.experiment = experiment;
    this.columns = [...experiment.columns, ...experiment.constants, ...experiment.means];
    this.problem = "";
    this.terms = [...text.matchAll(TERM)].flatMap((match) => {
      const [source, name] = match;
      const [operator, values] = match[2] ? match.slice(2) : match.slice(4);
      const term = operator ? this.comparison(unquoted(name), operator, values) : this.search(name);
      return term ? [{ ...term, start: match.index, end: match.index + source.length }] : [];
    });
    const stray = text.replace(TERM, "").match(/[^\s,]/);
    if (stray) this.refuse(`${stray[0]} is not understood here. To leave trials out, write as in status!=failed.`);
  }

  /** A trial must meet every term, except that one of several statuses or ids is enough. */
  filter(trials) {
    const groups = Map.groupBy(this.terms, (term) => term.anyOf ?? term);
    return trials.filter((trial) => [...groups.values()].every((terms) => terms.some((term) => term.test(trial))));
  }

  termsOf(column) {
    return this.terms.filter((term) => term.column?.key === column.key);
  }

  optionsOf(column) {
    return this.termsOf(column).flatMap((term) => term.options ?? []);
  }

  /** The text with this column's terms replaced by one for these options, or for a range such as "1..2". */
  with(column, values) {
    const terms = this.termsOf(column).reverse();
    const rest = terms.reduce((text, { start, end }) => text.slice(0, start) + text.slice(end).trimStart(), this.text);
    return `${rest.trim()} ${values.length ? `${quoted(column.label)}=${values.map(quoted)}` : ""}`.trim();
  }

  toggled(column, option) {
    const options = this.optionsOf(column);
    return this.with(
      column,
      options.includes(option) ? options.filter((each) => each !== option) : [...options, option],
    );
  }

  comparison(name, operator, text) {
    const column = this.columnCalled(name);
    if (!column || !text) return null;
    const numberOf = (trial) => numberIn(column.cell(trial));
    const range = text.split("..").map((part, side) => (part ? Number(part) : side ? Infinity : -Infinity));
    if (operator in COMPARISONS) {
      if (Number.isNaN(Number(text))) return this.refuse(`${name}${operator} needs a number, such as 0.001.`);
      const bound = operator[0] === "<" ? { high: Number(text) } : { low: Number(text) };
      return { column, ...bound, test: (trial) => COMPARISONS[operator](numberOf(trial), Number(text)) };
    }
    let term;
    if (range.length === 2 && !range.some(Number.isNaN)) {
      const [low, high] = range.sort((a, b) => a - b);
      term = { column, low, high, test: (trial) => low <= numberOf(trial) && numberOf(trial) <= high };
    } else {
      term = this.equality(column, text.match(new RegExp(WORD, "gi")));
      if (!this.experiment.trials.some(term.test)) this.refuse(this.whyNone(column, name, text));
    }
    return operator === "!=" ? { column, test: (trial) => !term.test(trial) } : term;
  }

  whyNone(column, name, text) {
    const namesake = this.columns.find((other) => other !== column && other.name === name);
    const options = column.options ? ` It has ${column.options.slice(0, 20).join(", ")}.` : "";
    return `No trial has ${column.label}=${text}.${namesake ? ` For your own ${name}, write ${namesake.label}.` : options}`;
  }

  equality(column, words) {
    if (column.key === "trial")
      return { column, test: (trial) => words.some((word) => Number(word.replace(/^t/, "")) === trial.number) };
    if (column.key === "reason")
      return { column, test: (trial) => words.some((word) => trial.reason?.includes(unquoted(word))) };
    const options = [];
    const numbers = [];
    for (const word of words) {
      const known = column === this.experiment.status ? statusesIn(unquoted(word)) : optionsIn(column, word);
      if (known.length) options.push(...known);
      else if (Number.isNaN(Number(word))) options.push(unquoted(word));
      else numbers.push(word);
    }
    const test = (trial) => {
      const cell = column.cell(trial);
      return (options.length && options.includes(exactText(cell))) || numbers.some((word) => readsAs(cell, word));
    };
    return { column, options, test };
  }

  /** A word by itself: a status, a trial, the value of any parameter, or else a part of some text. */
  search(word) {
    const { status, parameters } = this.experiment;
    if (statusesIn(unquoted(word)).length) return { ...this.equality(status, [word]), anyOf: "statuses" };
    if (/^t\d+$/.test(word)) return { anyOf: "ids", test: (trial) => trial.number === Number(word.slice(1)) };
    const isNumber = !Number.isNaN(Number(word));
    const having = parameters.filter((column) => isNumber || optionsIn(column, word).length);
    const terms = having.map((column) => this.equality(column, [word]));
    if (terms.length === 1) return terms[0];
    if (terms.length || isNumber) return { test: (trial) => terms.some((term) => term.test(trial)) };
    const part = unquoted(word).toLowerCase();
    const holds = (cell) => typeof cell === "string" && cell.toLowerCase().includes(part);
    return { test: (trial) => this.experiment.columns.some((column) => holds(column.cell(trial))) };
  }

  /** By its heading; or by the end or the start of that, if only one fits. `opt` also finds `opt/name`. */
  columnCalled(name) {
    const wanted = name.toLowerCase().replaceAll(".", "/");
    const plain = (text) => text.toLowerCase().replaceAll(".", "/");
    const rules = [
      ({ label }) => label === name,
      ({ label, key }) => plain(label) === wanted || plain(key) === wanted,
      ({ label }) => plain(label).endsWith(`/${wanted}`),
      ({ label, isNumeric }) => plain(label).startsWith(`${wanted}/`) && !isNumeric,
      ({ label }) => plain(label).startsWith(wanted),
      ({ label, isNumeric }) => plain(label).startsWith(wanted) && !isNumeric,
    ];
    const fitting = rules.map((rule) => this.columns.filter(rule));
    const found = fitting.find((columns) => columns.length === 1);
    if (found) return found[0];
    const near = fitting.find((columns) => columns.length) ?? this.experiment.columns;
    return this.refuse(
      `"${name}" is not one column. Try ${near
        .map((column) => column.label)
        .slice(0, 20)
        .join(", ")}.`,
    );
  }

  refuse(problem) {
    this.problem ||= problem;
    return null;
  }
}

function statusesIn(word) {
  const wanted = word.toLowerCase();
  if (Object.hasOwn(STATUS_WORDS, wanted)) return STATUS_WORDS[wanted];
  return OUTCOMES.filter((outcome) => [outcome, outcome.split(" ")[0]].includes(wanted));
}

function optionsIn(column, word) {
  const loosely = (text) =>
    text
      .toLowerCase()
      .replaceAll(" ", "")
      .replace(/^null$/, "none");
  const rules = [(each) => each === word, (each) => each === unquoted(word), (each) => loosely(each) === loosely(word)];
  return rules.map((rule) => (column.options ?? []).filter(rule)).find((found) => found.length) ?? [];
}

/** Also as the table has rounded it. */
function readsAs(cell, word) {
  const value = numberIn(cell);
  const digits = word.replace(/e.*|\D/gi, "").replace(/^0+/, "").length;
  const isRounded = digits >= 3 && digits < 17 && !Number.isInteger(value);
  return (isRounded ? Number(value.toPrecision(digits)) : value) === Number(word);
}

function quoted(text) {
  return new RegExp(`^${WORD}$`).test(text) ? text : `"${text.replace(/["\\]/g, "\\$&")}"`;
}

function unquoted(word) {
  return word.startsWith('"') ? word.slice(1, -1).replace(/\\(.)/g, "$1") : word;
}

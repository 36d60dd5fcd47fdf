// Numbers and cells as text. A cell is a number, a text, or a pair of a number and its own text.

export function numberIn(cell) {
  return typeof cell === "number" ? cell : Array.isArray(cell) ? cell[0] : Number.NaN;
}

export function exactText(cell) {
  return Array.isArray(cell) ? cell[1] : typeof cell === "number" ? rounded(cell, 0) : (cell ?? "");
}

/** With so many significant digits, or with all for 0. Whole numbers are not rounded. */
export function rounded(value, digits) {
  if (Number.isSafeInteger(value)) return String(value);
  const short = digits ? Number(value.toPrecision(digits)) : value;
  const size = Math.abs(short);
  return size && (size < 1e-4 || size >= 1e9) ? short.toExponential() : String(short);
}

/** Gives a function that writes a cell with enough digits to tell apart all that differ by more than rounding. */
export function formatterFor(cells, fewest = 4) {
  const numbers = [
    ...new Set(cells.filter((cell) => typeof cell === "number").map((cell) => Number(cell.toPrecision(13)))),
  ];
  let digits = fewest;
  while (digits < 13 && new Set(numbers.map((value) => rounded(value, digits))).size < numbers.length) digits++;
  return (cell) => (typeof cell === "number" ? rounded(cell, digits) : exactText(cell));
}

export function duration(seconds) {
  if (seconds < 59.5) return `${seconds.toFixed(seconds < 9.95 ? 1 : 0)}s`;
  const minutes = Math.floor(Math.round(seconds) / 60);
  const twoDigits = (value) => String(value).padStart(2, "0");
  if (minutes < 60) return `${minutes}m ${twoDigits(Math.round(seconds) % 60)}s`;
  return `${Math.floor(minutes / 60)}h ${twoDigits(minutes % 60)}m`;
}

export function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

export function shortened(text, limit) {
  return text.length <= limit ? text : `${text.slice(0, limit - 1)}…`;
}

export const byText = new Intl.Collator("en", { numeric: true }).compare;

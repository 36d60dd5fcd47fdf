// A sorted, paged table, on DataTables. Its order, page and picked rows are part of the view.

import { jQuery } from "itables";
import { element, fill, keepingPlace } from "tuner/dom.js";
import { byText, exactText, formatterFor, numberIn } from "tuner/format.js";
import { view } from "tuner/view.js";

const PAGE_SIZE = 25;

export class Table {
  /** `contentOf(row, column, text)` gives what a cell shows. The first column holds what opens its row. */
  constructor({ noun, contentOf, canPick = true }) {
    Object.assign(this, { noun, contentOf, canPick, rows: [], columns: [], table: null, contents: new Map() });
    this.element = element("div.table");
    this.element.onclick = ({ target }) => {
      const isPlain = !target.closest("a, button, label") && getSelection().isCollapsed;
      if (isPlain) target.closest("tbody tr")?.querySelector("a, button")?.click();
    };
    this.element.onchange = ({ target }) => {
      const others = view.list("picked").filter((id) => id !== target.value);
      view.set({ picked: target.checked ? [...others, target.value] : others });
    };
    view.onChange((names) => {
      if (this.table && !this.isAnswering && names.some((name) => ["sort", "page", "picked"].includes(name)))
        this.draw();
    });
  }

  /** Each row has a `pickId`, and each column a `key`, a `label` and a `cell(row)`. */
  show(rows, columns) {
    const headings = (list) => JSON.stringify(list.map(({ key, label }) => [key, label]));
    const isNew = !this.table || headings(columns) !== headings(this.columns);
    Object.assign(this, { rows, columns });
    if (isNew) this.redrawing(() => this.build());
    else this.draw();
  }

  draw() {
    this.redrawing(() => {
      this.table.order(this.order());
      this.table.page(this.page()).draw(false);
      // It takes a page only among those of its last drawing.
      if (this.table.page() !== this.page()) this.table.page(this.page()).draw(false);
    });
  }

  redrawing(action) {
    this.isRedrawing = true;
    keepingPlace(action);
    this.isRedrawing = false;
  }

  page() {
    const last = Math.ceil(this.rows.length / PAGE_SIZE) - 1;
    return Math.max(Math.min(Math.trunc(Number(view.get("page")) || 1) - 1, last), 0);
  }

  order() {
    const [, minus, key] = view.get("sort").match(/^(-?)(.*)$/s);
    const index = this.columns.findIndex((column) => column.key === key);
    return index < 0 ? [] : [[index, minus ? "desc" : "asc"]];
  }

  build() {
    const heading = document.activeElement.closest("th")?.dataset.key;
    const scrolled = this.element.querySelector(".dt-layout-table")?.scrollLeft;
    this.table?.destroy();
    const head = element(
      "tr",
      this.columns.map(({ key, label }) => element("th", { "data-key": key, scope: "col" }, label)),
    );
    const table = element("table", element("thead", head));
    this.element.replaceChildren(table);
    this.table = new jQuery.fn.dataTable.Api(
      jQuery(table).dataTable({
        serverSide: true, // the plots share the selection, so it is made outside and one page of it is handed over
        ajax: (request, answer) => answer(this.answer(request)),
        columns: this.columns.map(() => ({ data: null, defaultContent: "", orderSequence: ["asc", "desc", ""] })),
        rowCallback: (line, row) => this.fillRow(line, row),
        order: this.order(),
        orderMulti: false,
        displayStart: this.page() * PAGE_SIZE,
        pageLength: PAGE_SIZE,
        autoWidth: false,
        layout: {
          topStart: "info",
          topEnd: { paging: { numbers: false, buttons: 1 } },
          bottomStart: null,
          bottomEnd: { paging: { numbers: false, buttons: 1 } },
        },
        language: {
          info: `_START_ to _END_ of _TOTAL_ ${this.noun}`,
          infoEmpty: "",
          zeroRecords: `No ${this.noun}.`,
          emptyTable: `No ${this.noun}.`,
        },
      }),
    );
    this.element.querySelector(".dt-layout-table").scrollLeft = scrolled;
    const focused = [...head.children].find((cell) => cell.dataset.key === heading);
    focused?.querySelector("[tabindex]").focus({ preventScroll: true });
  }

  answer({ draw, order: [order], start }) {
    if (!this.isRedrawing) this.followReader(order, start);
    const data = (order ? sorted(this.rows, this.columns[order.column], order.dir === "desc") : this.rows).slice(
      start,
      start + PAGE_SIZE,
    );
    this.formatters = this.columns.map((column) => formatterFor(data.map(column.cell)));
    this.isNumeric = this.columns.map((column) => data.some((row) => !Number.isNaN(numberIn(column.cell(row)))));
    for (const [index, cell] of this.element.querySelectorAll("th").entries())
      cell.classList.toggle("number", this.isNumeric[index]);
    [this.earlier, this.contents] = [this.contents, new Map()];
    return { draw, data, recordsTotal: this.rows.length, recordsFiltered: this.rows.length };
  }

  followReader(order, start) {
    const sort = order ? `${order.dir === "desc" ? "-" : ""}${this.columns[order.column].key}` : "";
    const isTurned = sort === view.get("sort");
    this.isAnswering = true;
    view.set({ sort, page: start ? start / PAGE_SIZE + 1 : "" });
    this.isAnswering = false;
    if (isTurned) queueMicrotask(() => this.showTop());
  }

  showTop() {
    const index = document.activeElement.dataset.dtIdx;
    this.element.querySelector(`[data-dt-idx="${index}"]`)?.focus({ preventScroll: true });
    this.element.querySelector(".dt-layout-row").scrollIntoView({ block: "nearest" });
  }

  /** A cell's content outlives a drawing, and with it the reader's focus and selected text. */
  fillRow(line, row) {
    for (const [index, column] of this.columns.entries()) {
      const [key, cell] = [`${row.pickId} ${column.key}`, column.cell(row)];
      const content = this.earlier.get(key) ?? element("div");
      const isPicker = this.canPick && index === 0;
      const box =
        isPicker &&
        element("label", element("input", { type: "checkbox", value: row.pickId, "aria-label": `Pick ${cell}` }));
      fill(content, box, this.contentOf(row, column, this.formatters[index](cell)));
      if (isPicker) content.querySelector("input").checked = view.list("picked").includes(row.pickId);
      content.title = exactText(cell);
      this.contents.set(key, content);
      line.children[index].classList.toggle("number", this.isNumeric[index]);
      line.children[index].replaceChildren(content);
    }
  }
}

/** Numbers come first, then text such as "nan", then gaps, whichever way the column is sorted. */
function sorted(rows, column, isDescending) {
  const entries = rows.map((row) => {
    const cell = column.cell(row);
    return { row, cell, value: numberIn(cell), kind: cell === undefined ? 2 : typeof cell === "string" ? 1 : 0 };
  });
  const within = (a, b) => (a.kind === 0 ? Math.sign(a.value - b.value) : a.kind === 1 ? byText(a.cell, b.cell) : 0);
  return entries.sort((a, b) => a.kind - b.kind || (isDescending ? within(b, a) : within(a, b))).map(({ row }) => row);
}

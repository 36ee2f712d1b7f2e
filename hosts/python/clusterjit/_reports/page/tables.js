// The report's tables, with tabs, sorting and a filter.

const PAGE_ROWS = 500;
const LONG_TEXT = 36;  // It is cut to its column until it is clicked.

// Numbers sort before text, and empty cells last.
function compareCells(a, b, direction) {
  if (a === null || b === null) return (a === null) - (b === null);
  const [aIsText, bIsText] = [typeof a === "string", typeof b === "string"];
  if (aIsText && bIsText) return direction * a.localeCompare(b, "en", {numeric: true});
  return direction * (aIsText || bIsText ? aIsText - bIsText : a - b);
}

class TableView {
  // `onPickNode`, which may be null, is given the name in a node_name cell that was clicked.
  constructor(tables, first, onPickNode) {
    this.tables = tables;
    this.onPickNode = onPickNode;
    byId("filter").addEventListener("input", () => this.draw());
    this.show(first);
  }

  show(name, filter = "") {
    Object.assign(this, {table: this.tables[name], sortColumn: null, limit: PAGE_ROWS});
    byId("filter").value = filter;
    setChildren(byId("tabs"), Object.entries(this.tables).map(([tab, {rows}]) => html("button", {
      "id": `tab-${tab}`, "role": "tab", "aria-selected": tab === name,
      "click": () => this.show(tab),
    }, tab, html("small", {}, formatNumber(rows.length)))));
    this.draw();
  }

  sortBy(x) {
    const first = this.table.numeric[x] ? -1 : 1;
    this.direction = this.sortColumn === x ? -this.direction : first;
    this.sortColumn = x;
    this.draw();
  }

  cell(row, x) {
    const {columns, numeric, units} = this.table;
    const isKeyed = columns[0] === "key" && units[columns[x]] === "plain";
    const text = formatCell(row[x], units[isKeyed ? row[0] : columns[x]]);
    const isLink = columns[x] === "node_name" && text && this.onPickNode;
    if (isLink) {
      return html("td", {}, html("button", {class: "link", click: () => this.onPickNode(text)}, text));
    }
    if (text.length <= LONG_TEXT) return html("td", numeric[x] ? {class: "number"} : {}, text);
    const click = (event) => event.target.classList.toggle("whole");
    return html("td", {class: "long", title: text, click}, text);
  }

  header(name, x) {
    const order = this.direction > 0 ? "ascending" : "descending";
    return html("th", {
      "class": this.table.numeric[x] ? "number" : "",
      "aria-sort": this.sortColumn === x ? order : "none",
      "click": () => this.sortBy(x),
    }, name);
  }

  draw() {
    const wanted = byId("filter").value.toLowerCase();
    const rows = this.table.rows.filter((row) =>
      row.some((value) => String(value ?? "").toLowerCase().includes(wanted)));
    const x = this.sortColumn;
    if (x !== null) rows.sort((a, b) => compareCells(a[x], b[x], this.direction));
    const showAll = () => {
      this.limit = Infinity;
      this.draw();
    };
    const body = rows.slice(0, this.limit).map((row) =>
      html("tr", {}, row.map((_, column) => this.cell(row, column))));
    setChildren(byId("table"),
      html("table", {},
        html("thead", {}, html("tr", {}, this.table.columns.map((c, i) => this.header(c, i)))),
        html("tbody", {}, body)),
      rows.length ? null : html("p", {class: "note"}, "No rows."),
      rows.length > this.limit ? html("button", {click: showAll}, `Show all ${rows.length}`) : null);
  }
}

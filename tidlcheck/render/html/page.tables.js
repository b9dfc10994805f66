// The tables of a view that has no graph. They can be sorted, and their rows lead to a node or a view.

const SHOWN_ROWS = 12; // Of a table that has others below it.
const SHOWN_ROWS_OF_LAST = 200;
const drawnTables = new Map(); // By view, so that they keep their order and their scroll when the reader comes back.

const isNumeric = ({ kind }) => kind === "number" || kind === "bar";
const classOf = ({ kind, is_minor }) => (is_minor ? `${kind} minor` : kind);

function tableCell([text, value, label], column, largest) {
  if (column.kind === "name") return make("td", "", nameElement(text));
  const cell = make("td", classOf(column), label ? make("span", `label ${label}`, text) : breakable(text));
  if (column.kind === "bar" && value > largest / 100) cell.style.setProperty("--share", value / largest);
  return cell;
}

function tableRow({ cells, link }, columns, largest) {
  const row = make("tr", "", cells.map((cell, at) => tableCell(cell, columns[at], largest[at])));
  row.tabIndex = -1;
  if (link === null) return row;
  const open = () => visit(viewNamed(link.tab), link.boxes[0]);
  row.classList.add("leads");
  onKeys(row, { Enter: open });
  return onClick(row, open);
}

// Cells without a value come last either way, and text is sorted with its numbers as numbers.
function compareCells([text, value], [otherText, otherValue], direction) {
  if (value !== null && otherValue !== null) return direction * (value - otherValue);
  if (value !== null || otherValue !== null) return value === null ? 1 : -1;
  return direction * text.localeCompare(otherText, "en", { numeric: true });
}

function tableSection({ title, columns, rows, caption }, isLast) {
  const sorted = [...rows];
  const largest = columns.map((_, at) => rows.reduce((most, row) => Math.max(most, row.cells[at][1] ?? 0), 0));
  const body = make("tbody");
  const reachRow = oneTabStop(body, "tr");
  let most = isLast ? SHOWN_ROWS_OF_LAST : SHOWN_ROWS;
  if (rows.length < 2 * most) most = rows.length;

  function fillRows() {
    body.replaceChildren(...sorted.slice(0, most).map((row) => tableRow(row, columns, largest)));
    reachRow(body.firstChild);
  }

  function sortBy(at) {
    const firstOrder = isNumeric(columns[at]) ? "descending" : "ascending";
    const was = headers[at].getAttribute("aria-sort");
    const order = { ascending: "descending", descending: "ascending" }[was] ?? firstOrder;
    for (const header of headers) header.removeAttribute("aria-sort");
    headers[at].setAttribute("aria-sort", order);
    sorted.sort((a, b) => compareCells(a.cells[at], b.cells[at], order === "ascending" ? 1 : -1));
    fillRows();
  }

  const headers = columns.map((column, at) => make("th", classOf(column), button("", column.title, () => sortBy(at))));
  const showAll = most < rows.length && button("all", `Show the other ${number(rows.length - most)}`, () => {
    const firstNew = most;
    most = rows.length;
    fillRows();
    showAll.remove();
    body.children[firstNew].focus({ preventScroll: true });
  });
  fillRows();
  return make("section", "",
    make("h2", "", title, " ", make("span", "count", number(rows.length)), " ", make("small", "faint", caption)),
    make("table", "", make("thead", "", make("tr", "", headers)), body),
    showAll);
}

function drawTables() {
  if (!drawnTables.has(view)) {
    const filled = view.tables.filter((table) => table.rows.length);
    const element = make("div", "", filled.map((table) => tableSection(table, table === filled.at(-1))));
    drawnTables.set(view, { element, scroll: 0 });
  }
  const { element, scroll } = drawnTables.get(view);
  part("tables").replaceChildren(element);
  part("tables").scrollTop = scroll;
}

function leaveTables() {
  if (drawnTables.has(view)) drawnTables.get(view).scroll = part("tables").scrollTop;
}


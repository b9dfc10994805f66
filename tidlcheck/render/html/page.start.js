// Showing a view, and the start of the page.

// Without `box`, it opens at its first entry that matters.
function show(target, box) {
  const hadFocus = document.activeElement.closest("main") !== null;
  leaveTables();
  view = target;
  chosen = null;
  const hasTables = view.tables.length > 0;
  part("tables").hidden = !hasTables;
  part("panes").hidden = hasTables;
  markTab();
  drawVerdict();
  if (hasTables) drawTables();
  else showPanes(box);
  // Nothing was chosen by the reader yet, so the address stays as it is.
  clearTimeout(addressTimer);
  if (hadFocus) focusView(box);
}

function showPanes(box) {
  const hasGraph = view.boxes.length > 0;
  part("panes").classList.toggle("no-graph", !hasGraph);
  part("panes").classList.toggle("no-chart", !view.chart);
  for (const id of ["tools", "canvas", "legend"]) part(id).hidden = !hasGraph;
  part("no-graph").hidden = hasGraph;
  part("no-graph").textContent = view.why_no_graph;
  part("search").value = "";
  search();
  drawList();
  drawLegend();
  drawChart();
  openGraph();
  const entry = firstEntry();
  if (box !== undefined) goTo(box);
  else if (entry) showEntry(entry);
  else describeNothing();
}

// What had the focus went with the last view, and the keyboard is not to start again from the top.
function focusView(box) {
  const first = document.querySelector("main:not([hidden]) :is(tr, .card)[tabindex='0']");
  (box === undefined ? first : part("details"))?.focus({ preventScroll: true });
}

// On a phone the panes fill the window, below the verdict. Elsewhere they are in sight already.
part("panes").addEventListener("click", () => part("panes").scrollIntoView({ block: "nearest" }), { capture: true });
window.addEventListener("popstate", showAddress);
window.addEventListener("resize", () => {
  if (view.tables.length) return;
  drawChart();
  fillGraph();
});
drawTabs();
showAddress();

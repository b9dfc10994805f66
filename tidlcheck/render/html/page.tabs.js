// The tabs, the verdict below them, and the address by which a reload or Back finds the same place.

const ADDRESS_DELAY = 150; // In ms. A browser objects to hundreds of changes, as from a key that is held down.
const reachTab = oneTabStop(part("tabs"), "button", ["ArrowLeft", "ArrowRight"]);
let addressTimer;

const viewNamed = (tab) => views.find((one) => one.tab === tab);
const verdictOf = ({ qualifier, verdict }) => `${qualifier} ${verdict}`.trim();

function drawTabs() {
  if (views.length === 1) return;
  for (const one of views) {
    const verdict = one.tab_has_verdict && make("span", `label ${accentOf(one.verdict)}`, verdictOf(one));
    part("tabs").append(outOfTabOrder(button("", [nameElement(one.tab), verdict], () => visit(one))));
  }
  part("tabs").classList.toggle("has-overview", views[0].tab === "overview");
}

function markTab() {
  const tabs = [...part("tabs").children];
  const current = tabs[views.indexOf(view)];
  if (!current) return;
  for (const tab of tabs) tab.setAttribute("aria-current", tab === current);
  reachTab(current);
  // Not by scrollIntoView, after which the first press of Tab would pass the tabs by.
  part("tabs").scrollLeft = current.offsetLeft + (current.offsetWidth - part("tabs").clientWidth) / 2;
}

function drawVerdict() {
  const verdict = view.verdict && [make("span", "label", verdictOf(view)), ": "];
  const facts = [view.title && code(view.title), ...view.lines.map((line) => make("span", "", line))];
  part("verdict").className = accentOf(view.verdict);
  part("verdict").replaceChildren(
    make("h1", "", verdict, view.headline),
    make("p", "facts", facts),
    ...view.alerts.map((alert) => make("p", "alert", alert)),
  );
  document.title = `${[view.title, verdictOf(view) || view.headline].filter(Boolean).join(": ")} - tidlcheck`;
}

function address() {
  const place = new URLSearchParams({ tab: view.tab });
  if (chosen !== null) place.set("node", view.boxes[chosen].name);
  return `#${place}`;
}

function updateAddress() {
  clearTimeout(addressTimer);
  addressTimer = setTimeout(() => history.replaceState(null, "", address()), ADDRESS_DELAY);
}

// Goes to another view, or to a box in it, as a step that Back undoes.
function visit(target, box) {
  if (target === view) return;
  history.replaceState(null, "", address());
  show(target, box);
  history.pushState(null, "", address());
}

function showAddress() {
  const place = new URLSearchParams(location.hash.slice(1));
  const target = viewNamed(place.get("tab")) ?? views[shown];
  const box = target.boxes.findIndex(({ name }) => name === place.get("node"));
  show(target, box < 0 ? undefined : box);
}


"use strict";
// The types of the data are in view.py. Its strings go into text nodes only, never into markup.

const { views, shown, box: [BOX_WIDTH, BOX_HEIGHT] } = JSON.parse(document.getElementById("data").textContent);
const GAP = 26, MARGIN = 40, LANE = 9, LANES = 24, RUN_WIDTH = 250, OPEN_BELOW = 30, SHOWN_LINKS = 6;
const part = (id) => document.getElementById(id);
const canvas = part("canvas"), drawing = part("drawing");

let view, open, chosen, found, zoom, extent, pieces, inSight;

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.filter(Boolean));
  return element;
}

function shape(tag, attributes, ...children) {
  const element = document.createElementNS(drawing.namespaceURI, tag);
  for (const name in attributes) element.setAttribute(name, attributes[name]);
  element.append(...children);
  return element;
}

function pressed(element, action) {
  element.onclick = (event) => { event.stopPropagation(); action(); };
  if (element instanceof SVGElement) {
    element.setAttribute("tabindex", 0);
    element.setAttribute("role", "button");
    element.addEventListener("keydown", (event) => event.key === "Enter" && action());
  }
  return element;
}

const ending = (text, length) => (text.length > length ? "\u2026" + text.slice(1 - length) : text);
const pieceWith = (at) => pieces.findLast((piece) => piece.first <= at);
const runs = () => view.bands.map((band) => band.run).filter((run) => run !== null);

// The verdict, the findings and the chosen node

function show(index) {
  view = views[index];
  open = new Set(view.boxes.length < OPEN_BELOW ? runs() : []);
  [chosen, found, zoom] = [null, new Set(), 1];
  part("search").value = part("matches").value = "";
  part("verdict").className = view.verdict;
  part("verdict").replaceChildren(make("div", "",
    make("h1", "", make("span", "label", view.verdict), ": ", view.headline),
    make("p", "", make("code", "", view.title)),
    ...view.lines.map((line) => make("p", "faint", line)),
    view.log && make("details", "", make("summary", "", "Details"), make("pre", "", view.log))));
  [...part("tabs").children].forEach((tab, at) => tab.setAttribute("aria-current", at === index));
  part("findings").replaceChildren(view.groups.length ? make("div", "", ...view.groups.map(groupCard)) : "No findings.");
  const tones = new Map(view.boxes.map(({ look }) => [look.meaning, look.tone]));
  part("legend").replaceChildren(...[...tones].map(([meaning, tone]) => make("span", tone, meaning)));
  part("details").replaceChildren(make("p", "faint", view.boxes.length ? "Choose a finding or a node." : ""));
  drawChart();
  draw();
  canvas.scrollTo((canvas.scrollWidth - canvas.clientWidth) / 2, 0);
  const first = view.groups.find(({ note, boxes }) => boxes.length && !["note", "ignored"].includes(note.label));
  if (first) goTo(first.boxes[0]);
  fill();
}

function card(note, ...more) {
  return make("div", `card ${note.label}`,
    make("p", "", make("span", "label", note.label), " ", make("b", "", note.title)),
    make("p", "", note.message), note.help && make("p", "faint", note.help), ...more);
}

function groupCard({ note, where, boxes }) {
  const element = card(note, boxes.length > 1 && make("p", "", where), links(boxes));
  if (!boxes.length) return element;
  element.classList.add("leads");
  return pressed(element, () => goTo(boxes[(boxes.indexOf(chosen) + 1) % boxes.length]));
}

function links(boxes, most = SHOWN_LINKS) {
  const link = (at) => pressed(make("button", "", ending(view.boxes[at].name, 40)), () => goTo(at));
  const list = make("div", "links", ...boxes.slice(0, most).map(link));
  if (boxes.length > most) {
    const more = make("button", "", `${boxes.length - most} more`);
    list.append(pressed(more, () => list.replaceWith(links(boxes, most + 200))));
  }
  return list;
}

function describe({ op, name, look, inputs, outputs, attributes }) {
  const tensor = (link) => make("div", "tensor",
    make("p", "", make("code", "", link.name), " ", make("b", "", link.type)),
    link.origin && make("p", "faint", link.origin), links(link.boxes));
  const attribute = ([key, value]) => make("p", "", make("code", "", key), " = ", value);
  const section = (title, items) => items.length && make("section", "", make("h3", "", title), ...items);
  part("details").replaceChildren(make("div", "",
    make("h2", "", op), make("p", "", make("code", "", name)), make("p", "faint", look.meaning),
    ...look.notes.map((note) => card(note, note.evidence && make("p", "faint", `Evidence: ${note.evidence}`))),
    section("Inputs", inputs.map(tensor)), section("Outputs", outputs.map(tensor)),
    section("Attributes", attributes.map(attribute))));
  part("details").scrollTop = 0;
}

function choose(at) {
  part(`box${chosen}`)?.classList.remove("chosen");
  chosen = at;
  part(`box${at}`)?.classList.add("chosen");
  markInChart(at);
  describe(view.boxes[at]);
}

function goTo(at) {
  const { run } = view.bands.findLast((band) => band.first <= at);
  if (run !== null && !open.has(run)) {
    open.add(run);
    draw();
  }
  choose(at);
  const { first, top, places } = pieceWith(at), [x, y] = places[at - first];
  canvas.scrollTo((x + extent.half) * zoom - canvas.clientWidth / 2, (top + y) * zoom - canvas.clientHeight / 2);
  fill();
}

// The drawing: bands and folded runs one below the other, and the edges between them

function stack() {
  const pieces = [];
  let top = GAP;
  for (const band of view.bands) {
    const stop = band.first + band.places.length, last = pieces.at(-1);
    const isFolded = band.run !== null && !open.has(band.run);
    if (isFolded && last?.run === band.run) {
      last.stop = stop;
      last.reads.push(...Object.keys(band.entries));
      continue;
    }
    const size = isFolded ? { width: RUN_WIDTH, height: BOX_HEIGHT, entries: {}, exits: {} } : {};
    pieces.push({ ...band, ...size, top, stop, isFolded, reads: Object.keys(band.entries) });
    top += pieces.at(-1).height + GAP;
  }
  return pieces;
}

// An edge that passes other pieces goes down a lane beside them. Those from one tensor share it.
function joins(pieces) {
  const pieceOf = pieces.flatMap((piece, at) => Array(piece.stop - piece.first).fill(at));
  const starts = new Map(), paths = [], lanes = [];
  pieces.forEach((piece, to) => {
    for (const source of piece.reads.filter((source) => pieceOf[source] < to)) {
      const from = pieceOf[source], x = pieces[from].exits[source] ?? 0, key = `${from} ${x}`;
      if (!starts.has(key)) starts.set(key, { from, x, ends: new Map() });
      starts.get(key).ends.set(`${to} ${piece.entries[source] ?? 0}`, [to, piece.entries[source] ?? 0]);
    }
  });
  const bend = (x, y, toX, toY) => `M${x},${y}C${x},${(y + toY) / 2} ${toX},${(y + toY) / 2} ${toX},${toY}`;
  let reach = 0;
  for (const { from, x, ends } of [...starts.values()].sort((a, b) => a.from - b.from)) {
    const bottom = pieces[from].top + pieces[from].height, last = [...ends.values()].at(-1)[0];
    const passed = pieces.slice(from + 1, last);
    let lane = lanes.findIndex((busyUntil) => busyUntil <= from + 1);
    if (lane < 0) lane = lanes.length;
    if (passed.length) lanes[lane] = last;
    const side = Math.max(0, ...passed.map((piece) => piece.width / 2)) + LANE * (2 + (lane % LANES));
    for (const [to, toX] of ends.values()) {
      const { top } = pieces[to];
      if (to === from + 1) paths.push(bend(x, bottom, toX, top));
      else paths.push(bend(x, bottom, side, bottom + GAP), `V${top - GAP}`, bend(side, top - GAP, toX, top));
    }
    if (passed.length) reach = Math.max(reach, side);
  }
  return { path: shape("path", { d: paths.join("") }), reach };
}

function labelled(className, x, y, width, heading, line, tip) {
  return shape("g", { class: `box ${className}`, transform: `translate(${x},${y})` },
    shape("title", {}, tip),
    shape("rect", { x: -width / 2, y: -BOX_HEIGHT / 2, width, height: BOX_HEIGHT }),
    shape("text", { class: "op", y: -3 }, heading), shape("text", { y: 12 }, line));
}

function boxShape(at, x, y) {
  const { op, name, shape: dims, look } = view.boxes[at];
  const element = labelled(look.tone, x, y, BOX_WIDTH, ending(op, 20), ending(name, 26), `${name}\n${dims}\n${look.meaning}`);
  if (dims && op.length + dims.length < 25) element.children[2].append(shape("tspan", { class: "dims" }, ` ${dims}`));
  element.id = `box${at}`;
  if (look.stays_open && look.notes.length) {
    const corner = [BOX_WIDTH / 2 - 2, 2 - BOX_HEIGHT / 2];
    element.classList.add("marked", look.notes[0].label);
    element.append(shape("circle", { cx: corner[0], cy: corner[1], r: 8 }),
      shape("text", { class: "badge", x: corner[0], y: corner[1] + 4.5 }, look.notes[0].label === "unknown" ? "?" : "!"));
  }
  element.classList.toggle("chosen", at === chosen);
  element.classList.toggle("found", found.has(at));
  return pressed(element, () => choose(at));
}

function runShape({ first, stop, top, run }) {
  const members = view.boxes.slice(first, stop), counts = new Map(), { tone, meaning } = members[0].look;
  for (const { op } of members) counts.set(op, (counts.get(op) ?? 0) + 1);
  const ops = [...counts].sort((a, b) => b[1] - a[1]).map(([op, count]) => `${count} ${op}`).join(", ");
  const line = ops.length > 42 ? ops.slice(0, 41) + "\u2026" : ops;
  const element = labelled(`run ${tone}`, 0, top + BOX_HEIGHT / 2, RUN_WIDTH, `+ ${members.length} nodes, ${meaning}`, line, ops);
  Object.assign(element.dataset, { first, stop });
  element.classList.toggle("found", members.some((_, at) => found.has(first + at)));
  return pressed(element, () => { open.add(run); draw(); });
}

function bandShape({ first, top, places: points, curves, run, width }, previous) {
  const path = curves.map(([start, ...rest]) => `M${start}C${rest.join(" ")}`).join("");
  const group = shape("g", {}, shape("path", { d: path, transform: `translate(0,${top})` }),
    ...points.map(([x, y], at) => boxShape(first + at, x, top + y)));
  if (run !== null && run !== previous?.run) {
    const refold = shape("text", { class: "refold", x: -width / 2, y: top + 10 }, "\u2212 fold");
    group.append(pressed(refold, () => { open.delete(run); draw(); }));
  }
  return group;
}

function draw() {
  [pieces, inSight] = [stack(), new Map()];
  const { path, reach } = joins(pieces), last = pieces.at(-1);
  const middle = extent && canvas.scrollLeft + canvas.clientWidth / 2 - Math.max(extent.half * zoom, canvas.clientWidth / 2);
  extent = {
    half: Math.max(reach, ...pieces.map((piece) => piece.width / 2)) + MARGIN,
    height: last ? last.top + last.height + GAP : 0,
  };
  drawing.replaceChildren(path);
  drawing.setAttribute("viewBox", `${-extent.half} 0 ${2 * extent.half} ${extent.height}`);
  resize();
  canvas.scrollLeft = extent.half * zoom + (middle || 0) - canvas.clientWidth / 2;
  fill();
}

// Only what is in sight, or nearly, has elements, so that a large graph is as quick as a small one.
function fill() {
  const [from, to] = [-0.5, 1.5].map((screens) => (canvas.scrollTop + screens * canvas.clientHeight) / zoom);
  pieces.forEach((piece, at) => {
    if (piece.top > to || piece.top + piece.height < from) {
      inSight.get(at)?.remove();
      inSight.delete(at);
    } else if (!inSight.has(at)) {
      inSight.set(at, drawing.appendChild(piece.isFolded ? runShape(piece) : bandShape(piece, pieces[at - 1])));
    }
  });
}

function resize() {
  drawing.setAttribute("width", 2 * extent.half * zoom);
  drawing.setAttribute("height", extent.height * zoom);
}

function zoomBy(wanted) {
  const factor = Math.min(Math.max(zoom * wanted, 0.05), 3) / zoom;
  const [x, y] = [canvas.clientWidth / 2, canvas.clientHeight / 2], { scrollLeft, scrollTop } = canvas;
  const left = scrollLeft + Math.min(extent.half * zoom - x, 0); // A narrow drawing is centred.
  zoom *= factor;
  resize();
  canvas.scrollTo((left + x) * factor - x, (scrollTop + y) * factor - y);
  fill();
}

// Search: Enter goes to the next match, and Shift+Enter to the one before

function search() {
  const wanted = part("search").value.trim().toLowerCase();
  const words = ({ op, name, inputs, outputs, look }) => [
    op, name, ...outputs.map((link) => link.name), ...look.notes.map((note) => note.title),
    ...inputs.filter((link) => !link.boxes.length).map((link) => link.name)];
  const isMatch = (box) => wanted && words(box).some((word) => word.toLowerCase().includes(wanted));
  found = new Set(view.boxes.flatMap((box, at) => (isMatch(box) ? [at] : [])));
  part("matches").value = wanted && `${found.size} found`;
  for (const element of drawing.querySelectorAll(".box")) {
    const { first = element.id.slice(3), stop = +first + 1 } = element.dataset;
    element.classList.toggle("found", Array.from({ length: stop - first }).some((_, at) => found.has(+first + at)));
  }
}

function nextMatch(step) {
  const all = [...found], now = all.indexOf(chosen);
  if (!all.length) return;
  const next = (Math.max(now, step > 0 ? -1 : 0) + step + all.length) % all.length;
  part("matches").value = `${next + 1} of ${all.length}`;
  goTo(all[next]);
}

part("search").oninput = search;
part("search").addEventListener("keydown", (event) => event.key === "Enter" && nextMatch(event.shiftKey ? -1 : 1));
pressed(part("unfold"), () => { open = new Set(runs()); draw(); if (chosen !== null) goTo(chosen); });
pressed(part("fold"), () => { open.clear(); draw(); if (chosen !== null && !pieceWith(chosen).isFolded) goTo(chosen); });
pressed(part("smaller"), () => zoomBy(1 / 1.4));
pressed(part("larger"), () => zoomBy(1.4));
canvas.onscroll = fill;
window.onresize = () => { drawChart(); fill(); };
canvas.onpointermove = (event) => {
  if (event.buttons === 1 && event.pointerType === "mouse" && event.target !== canvas) canvas.scrollBy(-event.movementX, -event.movementY);
};
canvas.addEventListener("wheel", (event) => {
  if (!event.ctrlKey) return;
  event.preventDefault();
  zoomBy(event.deltaY < 0 ? 1.15 : 1 / 1.15);
}, { passive: false });
if (views.length > 1) {
  const tab = ({ verdict, tab }, at) => pressed(make("button", verdict, tab, ": ", make("span", "label", verdict)), () => show(at));
  part("tabs").append(...views.map(tab));
}
show(shown);

// The graph: which node is chosen, which runs are open, and what is in sight at which zoom.

const MARGIN = 40;
const OPEN_BELOW = 30; // A graph of fewer boxes opens with nothing folded.
const ZOOM = { least: 0.05, most: 3, step: 1.4, wheelStep: 1.15, leastOnOpening: 0.8 };
const canvas = part("canvas");
const drawing = part("drawing");

let chosen = null;
let openRuns, pieces, zoom, halfWidth, fullHeight;
let inSight = new Map(); // The element of each piece that has one.
let wasDragged = false;

const allRuns = () => view.bands.map((band) => band.run).filter((run) => run !== null);
const pieceWith = (box) => pieces.findLast((piece) => piece.first <= box);

function openGraph() {
  chosen = null;
  zoom = 1;
  halfWidth = 0;
  openRuns = new Set(view.boxes.length < OPEN_BELOW ? allRuns() : []);
  drawGraph();
  const fitting = canvas.clientWidth / (2 * halfWidth);
  if (fitting >= ZOOM.leastOnOpening && fitting < 1) zoomBy(fitting);
  canvas.scrollTo((canvas.scrollWidth - canvas.clientWidth) / 2, 0);
  fillGraph();
}

function drawGraph() {
  const offCentre = canvas.scrollLeft + canvas.clientWidth / 2 - Math.max(halfWidth * zoom, canvas.clientWidth / 2);
  pieces = stackedPieces(view.bands, openRuns);
  const { path, reach } = joiningPath(pieces);
  const last = pieces.at(-1);
  halfWidth = Math.max(reach, ...pieces.map((piece) => piece.width / 2)) + MARGIN;
  fullHeight = last ? last.top + last.height + GAP : 0;
  inSight = new Map();
  drawing.replaceChildren(shape("path", { class: "edges", d: path }));
  drawing.setAttribute("viewBox", `${-halfWidth} 0 ${2 * halfWidth} ${fullHeight}`);
  resizeDrawing();
  canvas.scrollLeft = halfWidth * zoom + offCentre - canvas.clientWidth / 2;
  fillGraph();
}

function resizeDrawing() {
  drawing.setAttribute("width", 2 * halfWidth * zoom);
  drawing.setAttribute("height", fullHeight * zoom);
}

// Only what is in sight, or nearly, has elements, so that a large graph is as quick as a small one.
function fillGraph() {
  const from = (canvas.scrollTop - 0.5 * canvas.clientHeight) / zoom;
  const to = (canvas.scrollTop + 1.5 * canvas.clientHeight) / zoom;
  pieces.forEach((piece, at) => {
    if (piece.top > to || piece.top + piece.height < from) {
      inSight.get(at)?.remove();
      inSight.delete(at);
    } else if (!inSight.has(at)) {
      inSight.set(at, drawing.appendChild(piece.isFolded ? foldedPiece(piece) : openPiece(piece, pieces[at - 1])));
    }
  });
  markBoxes();
}

// `element` stands for the boxes from `first` up to `stop`.
function placed(element, x, y, first, stop, action) {
  element.setAttribute("transform", `translate(${x},${y})`);
  Object.assign(element.dataset, { first, stop });
  return onClick(element, () => wasDragged || action());
}

function foldedPiece({ first, stop, top, run }) {
  return placed(runShape(view.boxes.slice(first, stop)), 0, top + BOX_HEIGHT / 2, first, stop, () => {
    openRuns.add(run);
    drawGraph();
  });
}

function openPiece({ first, top, places, curves, run, width }, previous) {
  const path = curves.map(([start, ...rest]) => `M${start}C${rest.join(" ")}`).join("");
  const group = shape("g", {}, shape("path", { class: "edges", d: path, transform: `translate(0,${top})` }));
  places.forEach(([x, y], offset) => {
    const box = first + offset;
    group.append(placed(boxShape(view.boxes[box]), x, top + y, box, box + 1, () => chooseAndDescribe(box)));
  });
  if (run !== null && run !== previous?.run) {
    const refold = shape("text", { class: "refold", x: -width / 2, y: top + 8 }, "\u2212 fold");
    group.append(onClick(refold, () => {
      openRuns.delete(run);
      drawGraph();
    }));
  }
  return group;
}

function markBoxes() {
  for (const element of drawing.querySelectorAll(".box")) {
    const first = Number(element.dataset.first);
    const stop = Number(element.dataset.stop);
    const members = Array.from({ length: stop - first }, (_, offset) => first + offset);
    element.classList.toggle("chosen", members.includes(chosen));
    element.classList.toggle("found", members.some((box) => foundBoxes.has(box)));
  }
}

function choose(box) {
  chosen = box;
  markBoxes();
  markInChart();
  updateAddress();
}

function chooseAndDescribe(box, reason) {
  choose(box);
  describeBox(view.boxes[box], reason);
}

// Chooses a box and brings it into sight. `reason` is the note that led to it.
function goTo(box, reason) {
  const { run, isFolded } = pieceWith(box);
  if (isFolded) {
    openRuns.add(run);
    drawGraph();
  }
  centre(box);
  chooseAndDescribe(box, reason);
}

function centre(box) {
  const { first, top, places, isFolded } = pieceWith(box);
  const [x, y] = isFolded ? [0, BOX_HEIGHT / 2] : places[box - first];
  // Sideways, it goes only as far from the middle of the graph as it must.
  const slack = Math.max(0, canvas.clientWidth / zoom / 2 - BOX_WIDTH / 2 - MARGIN);
  const middle = clamp(0, x - slack, x + slack);
  canvas.scrollTo((middle + halfWidth) * zoom - canvas.clientWidth / 2, (top + y) * zoom - canvas.clientHeight / 2);
  fillGraph();
}

function setOpenRuns(runs) {
  openRuns = new Set(runs);
  drawGraph();
  if (chosen !== null) centre(chosen);
}

// About the middle of what is in sight.
function zoomBy(wanted) {
  const factor = clamp(zoom * wanted, ZOOM.least, ZOOM.most) / zoom;
  const x = canvas.clientWidth / 2;
  const y = canvas.clientHeight / 2;
  const left = canvas.scrollLeft + Math.min(halfWidth * zoom - x, 0); // A narrow drawing is centred.
  const top = canvas.scrollTop;
  zoom *= factor;
  resizeDrawing();
  canvas.scrollTo((left + x) * factor - x, (top + y) * factor - y);
  fillGraph();
}

function stepInGraph(steps) {
  goTo(clamp((chosen ?? -1) + steps, 0, view.boxes.length - 1));
}

onClick(part("unfold"), () => setOpenRuns(allRuns()));
onClick(part("fold"), () => setOpenRuns([]));
onClick(part("smaller"), () => zoomBy(1 / ZOOM.step));
onClick(part("larger"), () => zoomBy(ZOOM.step));
onKeys(canvas, {
  ...movingKeys(stepInGraph),
  Enter: focusDetails,
  "+": () => zoomBy(ZOOM.step),
  "-": () => zoomBy(1 / ZOOM.step),
});
canvas.addEventListener("scroll", fillGraph);
canvas.addEventListener("pointerdown", (down) => {
  wasDragged = false;
  const isBeyondContent = down.offsetX >= canvas.clientWidth || down.offsetY >= canvas.clientHeight;
  const isOnScrollbar = down.target === canvas && isBeyondContent;
  if (down.pointerType !== "mouse" || isOnScrollbar) return;
  const { scrollLeft, scrollTop } = canvas;
  canvas.onpointermove = ({ buttons, clientX, clientY }) => {
    if (buttons !== 1) {
      canvas.onpointermove = null;
      return;
    }
    wasDragged ||= Math.hypot(clientX - down.clientX, clientY - down.clientY) > 4;
    canvas.scrollTo(scrollLeft + down.clientX - clientX, scrollTop + down.clientY - clientY);
  };
});
canvas.addEventListener("wheel", (event) => {
  if (!event.ctrlKey) return;
  event.preventDefault();
  zoomBy(event.deltaY < 0 ? ZOOM.wheelStep : 1 / ZOOM.wheelStep);
}, { passive: false });


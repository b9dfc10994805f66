// The geometry of the drawing: bands and folded runs one below the other, and the edges between them.

const GAP = 28;
const LANE_WIDTH = 9;
const MOST_LANES = 24;
const RUN_WIDTH = 290;

// A piece is a band, or all the bands of a folded run. It has the boxes from `first` up to `stop`.
function stackedPieces(bands, openRuns) {
  const pieces = [];
  let top = GAP;
  for (const band of bands) {
    const stop = band.first + band.places.length;
    const reads = Object.keys(band.entries);
    const isFolded = band.run !== null && !openRuns.has(band.run);
    const previous = pieces.at(-1);
    if (isFolded && previous?.run === band.run) {
      previous.stop = stop;
      previous.reads.push(...reads);
      continue;
    }
    const piece = { ...band, top, stop, isFolded, reads };
    if (isFolded) Object.assign(piece, { width: RUN_WIDTH, height: BOX_HEIGHT, entries: {}, exits: {} });
    pieces.push(piece);
    top += piece.height + GAP;
  }
  return pieces;
}

// For each place where edges leave a piece, the places where they enter later ones. The topmost comes first.
function edgesBetween(pieces) {
  const pieceOfBox = pieces.flatMap((piece, at) => Array(piece.stop - piece.first).fill(at));
  const starts = new Map();
  pieces.forEach((piece, to) => {
    for (const source of piece.reads) {
      const from = pieceOfBox[source];
      if (from >= to) continue;
      const x = pieces[from].exits[source] ?? 0;
      const toX = piece.entries[source] ?? 0;
      const key = `${from} ${x}`;
      if (!starts.has(key)) starts.set(key, { from, x, ends: new Map() });
      starts.get(key).ends.set(`${to} ${toX}`, { to, toX });
    }
  });
  return [...starts.values()].sort((a, b) => a.from - b.from);
}

function bend(x, y, toX, toY) {
  const middle = (y + toY) / 2;
  return `M${x},${y}C${x},${middle} ${toX},${middle} ${toX},${toY}`;
}

// An edge that passes other pieces goes down a lane beside them. `reach` is the x of the outermost lane.
function joiningPath(pieces) {
  const segments = [];
  const laneBusyUntil = [];
  let reach = 0;
  for (const { from, x, ends } of edgesBetween(pieces)) {
    const bottom = pieces[from].top + pieces[from].height;
    const last = [...ends.values()].at(-1).to;
    const passed = pieces.slice(from + 1, last);
    let lane = laneBusyUntil.findIndex((until) => until <= from + 1);
    if (lane < 0) lane = laneBusyUntil.length;
    const side = Math.max(0, ...passed.map((piece) => piece.width / 2)) + LANE_WIDTH * (2 + (lane % MOST_LANES));
    if (passed.length) {
      laneBusyUntil[lane] = last;
      reach = Math.max(reach, side);
    }
    for (const { to, toX } of ends.values()) {
      const { top } = pieces[to];
      if (to === from + 1) segments.push(bend(x, bottom, toX, top));
      else segments.push(bend(x, bottom, side, bottom + GAP), `V${top - GAP}`, bend(side, top - GAP, toX, top));
    }
  }
  return { path: segments.join(""), reach };
}


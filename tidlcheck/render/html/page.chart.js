// The chart of error against depth. Its points lead to their nodes.

const PLOT = { left: 58, right: 16, top: 8, bottom: 22, exactRow: 16, reach: 24 };
const LOWEST_SNR = -20;
const EXACT_SNR = 160; // From here on, only the rounding of float32 is left.
const ORDINARY_SHARE = 0.9;
const TICK_STEPS = [1, 2, 5, 10, 20, 40, 50, 100, 200, 500, 1000, 5000];

let plotted = []; // Each point with its place and its element, by depth.
let pointedAt = null;

const tickStep = (span, most) => TICK_STEPS.find((step) => span / step <= most) ?? span;

function ticks(from, to, step) {
  const first = Math.ceil(from / step) * step;
  return Array.from({ length: Math.floor((to - first) / step) + 1 }, (_, at) => first + at * step);
}

// The SNRs at the top and the bottom of the chart, and between its lines. `snrs` are sorted, and none is exact.
function snrRange(snrs, limit, lines) {
  const lowest = Math.min(snrs[0] ?? Infinity, EXACT_SNR - 20);
  const worst = Math.max(LOWEST_SNR, Math.floor((lowest - 2) / 10) * 10);
  const highest = snrs.at(-1) ?? worst;
  // A few very good layers are not to flatten the others, so they lie on the last line.
  const ordinary = Math.max(snrs[Math.floor(snrs.length * ORDINARY_SHARE)] ?? worst, limit ?? worst);
  const least = Math.max(Math.min(highest, ordinary + 10), worst + 20);
  const step = tickStep(least - worst, lines);
  return { worst, best: Math.ceil(least / step) * step, step, highest };
}

// Error grows upwards, so the SNR falls upwards. Exact results lie on the bottom edge.
function chartScales({ series, limit }, width, height) {
  const points = series.flatMap((one) => one.points);
  const snrs = points.map((point) => point.snr).filter((snr) => snr < EXACT_SNR);
  if (limit !== null) snrs.push(Math.min(limit, EXACT_SNR));
  snrs.sort((a, b) => a - b);
  const { worst, best, step, highest } = snrRange(snrs, limit, (height - PLOT.bottom) / 26);
  const hasExact = points.some((point) => point.snr >= EXACT_SNR);
  const bottom = height - PLOT.bottom;
  const room = bottom - PLOT.top - (hasExact ? PLOT.exactRow : 0);
  const deepest = points.reduce((most, point) => Math.max(most, point.depth), 1);
  const x = (depth) => PLOT.left + 8 + (depth / deepest) * (width - PLOT.left - PLOT.right - 8);
  const level = (snr) => PLOT.top + (clamp(snr - worst, 0, best - worst) / (best - worst)) * room;
  const y = (snr) => (snr >= EXACT_SNR ? bottom : level(snr));
  const levels = snrs.length ? ticks(worst, best, step) : [];
  const levelText = (snr) => (snr === best && highest > best ? `${snr}+ dB` : `${snr} dB`);
  return { x, y, level, levels, levelText, deepest, hasExact, width, height };
}

function chartAxes({ limit }, { x, y, level, levels, levelText, deepest, hasExact, width, height }) {
  const across = (className, at) => shape("path", { class: className, d: `M${PLOT.left},${at}H${width - PLOT.right}` });
  const label = (at, text) => shape("text", { class: "level", x: PLOT.left - 5, y: at + 4 }, text);
  const axes = levels.flatMap((snr) => [across("grid", level(snr)), label(level(snr), levelText(snr))]);
  if (hasExact) axes.push(across("grid", y(EXACT_SNR)), label(y(EXACT_SNR), "exact"));
  for (const depth of ticks(0, deepest, tickStep(deepest, width / 70))) {
    axes.push(shape("text", { class: "depth", x: x(depth), y: height - 3 }, String(depth)));
  }
  axes.push(label(height - 7, "depth"));
  if (limit !== null) axes.push(across("limit", y(limit)));
  return axes;
}

// Branches put several points at one depth. The line follows the worst.
function chartLine({ points }, { x, y }) {
  const worstAt = new Map();
  for (const { depth, snr } of points) worstAt.set(depth, Math.min(snr, worstAt.get(depth) ?? Infinity));
  const corners = [...worstAt].sort((a, b) => a[0] - b[0]).map(([depth, snr]) => `${x(depth)},${y(snr)}`);
  return shape("polyline", { points: corners.join(" ") });
}

function seriesShape(series, scales) {
  const group = shape("g", { class: series.style });
  if (series.style !== "dots") group.append(chartLine(series, scales));
  const radius = series.points.length > scales.width / 8 ? 1.8 : 2.8;
  // Marked points are drawn last, so that no other hides them.
  for (const point of [...series.points].sort((a, b) => a.is_marked - b.is_marked)) {
    const place = { cx: scales.x(point.depth), cy: scales.y(point.snr) };
    const size = point.is_marked ? { class: "point marked", r: 5 } : { class: "point", r: radius };
    const element = group.appendChild(shape("circle", { ...place, ...size }));
    plotted.push({ ...point, ...place, element, series });
  }
  return group;
}

function chartKeys({ title, series, limit, marked }) {
  const keys = series.map((one) => make("span", `key ${one.style}`, one.name));
  if (series.some((one) => one.points.some((point) => point.is_marked))) keys.push(make("span", "key marked", marked));
  if (limit !== null) keys.push(make("span", "key limit", "limit"));
  return make("p", "keys", make("span", "", make("b", "", title), make("span", "faint", " SNR, worse upwards")), keys);
}

function drawChart() {
  const { chart } = view;
  const panel = part("chart");
  plotted = [];
  pointedAt = null;
  panel.hidden = !chart;
  panel.replaceChildren();
  if (!chart) return;
  const width = panel.clientWidth;
  const height = clamp(Math.round(innerHeight * (view.boxes.length ? 0.22 : 0.45)), 110, 400);
  const scales = chartScales(chart, width, height);
  const label = `${chart.title}. The arrow keys move in it.`;
  const attributes = { width, height, tabindex: 0, role: "group", "aria-label": label };
  const plot = shape("svg", attributes, chartAxes(chart, scales), chart.series.map((one) => seriesShape(one, scales)));
  plotted.sort((a, b) => a.depth - b.depth);
  const readout = make("p", "readout faint");
  readout.setAttribute("aria-live", "polite");
  panel.append(chartKeys(chart), plot, readout);
  plot.addEventListener("pointermove", (event) => pointAt(nearestPoint(plot, event)));
  plot.addEventListener("pointerleave", () => pointAt(null));
  onClick(plot, (event) => openPoint(nearestPoint(plot, event)));
  onKeys(plot, { ...movingKeys(stepInChart, "ArrowLeft", "ArrowRight"), Enter: focusDetails });
  markInChart();
}

// A point is small, so the pointer need only come near it.
function nearestPoint(plot, { clientX, clientY }) {
  const { left, top } = plot.getBoundingClientRect();
  const distance = ({ cx, cy }) => Math.hypot(left + cx - clientX, top + cy - clientY);
  const nearest = plotted.reduce((best, point) => (distance(point) <= distance(best) ? point : best));
  return distance(nearest) <= PLOT.reach ? nearest : null;
}

const mainPoints = () => plotted.filter((point) => point.series === view.chart.series.at(-1));
const chosenPoint = () => chosen !== null && [...mainPoints(), ...plotted].find((point) => point.box === chosen);

function pointAt(point) {
  pointedAt?.element.classList.remove("pointed");
  pointedAt = point;
  point?.element.classList.add("pointed");
  const described = point ?? chosenPoint();
  const hasSides = view.chart.series.some((one) => one.style === "before");
  let text = "Point at the chart to read it.";
  if (described) text = hasSides ? `${described.series.name}: ${described.label}` : described.label;
  const readout = part("chart").querySelector(".readout");
  readout.textContent = text;
  readout.title = text;
}

function openPoint(point) {
  if (!point) return;
  if (point.box !== null) {
    goTo(point.box);
  } else {
    choose(null);
    const note = { label: "note", title: point.series.name, message: point.label, more: [], commands: [] };
    fillDetails(card(note), make("p", "faint", "This point has no node in the graph that is drawn."));
  }
  pointAt(point);
}

function stepInChart(steps) {
  const points = mainPoints();
  let now = points.indexOf(pointedAt);
  if (now < 0 && chosen !== null) now = points.findLastIndex((point) => point.box === chosen);
  openPoint(points[clamp(now + steps, 0, points.length - 1)]);
}

function markInChart() {
  if (!plotted.length) return;
  for (const { element, box } of plotted) element.classList.toggle("chosen", box !== null && box === chosen);
  pointAt(null);
}


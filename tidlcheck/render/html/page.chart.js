"use strict";
// The chart of error against depth. It uses the helpers of page.js, which follows it and calls drawChart.

const PLOT = { left: 52, right: 14, top: 8, bottom: 20, height: 150 };
const LOWEST_SNR = -20, HIGHEST_SNR = 160, TICK_STEPS = [1, 2, 5, 10, 20, 40, 50, 100, 200, 500, 1000, 5000];

function ticks(from, to, most) {
  const step = TICK_STEPS.find((step) => (to - from) / step <= most) ?? to - from;
  const first = Math.ceil(from / step) * step;
  return Array.from({ length: Math.floor((to - first) / step) + 1 }, (_, at) => first + at * step);
}

// Error grows upwards, so the SNR falls upwards. Exact results lie on the bottom edge.
function chartScales({ series, limit }, width) {
  const points = series.flatMap((one) => one.points);
  const snrs = points.map((point) => point.snr).filter((snr) => snr < HIGHEST_SNR);
  if (limit !== null) snrs.push(Math.min(limit, HIGHEST_SNR));
  const worst = Math.max(LOWEST_SNR, Math.floor(snrs.reduce((a, b) => Math.min(a, b), HIGHEST_SNR - 20) / 10 - 0.2) * 10);
  const best = Math.ceil(snrs.reduce((a, b) => Math.max(a, b), worst + 20) / 10) * 10;
  const hasExact = points.some((point) => point.snr >= HIGHEST_SNR);
  const bottom = PLOT.height - PLOT.bottom, room = bottom - PLOT.top - (hasExact ? 14 : 0);
  const deepest = points.reduce((most, point) => Math.max(most, point.depth), 1);
  const x = (depth) => PLOT.left + 6 + (depth / deepest) * (width - PLOT.left - PLOT.right - 6);
  const y = (snr) => (snr >= HIGHEST_SNR ? bottom : PLOT.top + (Math.max(snr - worst, 0) / (best - worst)) * room);
  return { x, y, worst, best, deepest, hasExact };
}

function chartAxes({ limit }, { x, y, worst, best, deepest, hasExact }, width) {
  const across = (className, snr) => shape("path", { class: className, d: `M${PLOT.left},${y(snr)}H${width - PLOT.right}` });
  const level = (snr, text) => [across("grid", snr), shape("text", { class: "level", x: PLOT.left - 5, y: y(snr) + 4 }, text)];
  const axes = ticks(worst, best, 6).flatMap((snr) => level(Math.min(snr, HIGHEST_SNR - 0.01), `${snr} dB`));
  if (hasExact) axes.push(...level(HIGHEST_SNR, "exact"));
  for (const depth of ticks(0, deepest, width / 70)) {
    axes.push(shape("text", { class: "depth", x: x(depth), y: PLOT.height - 3 }, depth));
  }
  axes.push(shape("text", { class: "level", x: PLOT.left - 5, y: PLOT.height - 3 }, "depth"));
  if (limit !== null) axes.push(across("limit", limit));
  return axes;
}

// Branches put several points at one depth. The line follows the worst.
function chartLine({ points }, { x, y }) {
  const worstAt = new Map();
  for (const { depth, snr } of points) worstAt.set(depth, Math.min(snr, worstAt.get(depth) ?? Infinity));
  const corners = [...worstAt].sort((a, b) => a[0] - b[0]).map(([depth, snr]) => `${x(depth)},${y(snr)}`);
  return shape("polyline", { points: corners.join(" ") });
}

function chartPoint({ depth, snr, label, box, is_marked }, { x, y }) {
  const attributes = { class: is_marked ? "point marked" : "point", cx: x(depth), cy: y(snr), r: is_marked ? 4.5 : 2.5 };
  const circle = shape("circle", attributes, shape("title", {}, label));
  if (box === null) return circle;
  circle.dataset.box = box;
  pressed(circle, () => goTo(box));
  if (!is_marked) circle.setAttribute("tabindex", -1);
  return circle;
}

function drawChart() {
  const { chart } = view, panel = part("chart");
  panel.hidden = !chart;
  if (!chart) return panel.replaceChildren();
  const width = panel.clientWidth, scales = chartScales(chart, width);
  const drawn = chart.series.map((one) => shape("g", { class: one.style },
    ...(one.style === "dots" ? [] : [chartLine(one, scales)]),
    ...[...one.points].sort((a, b) => a.is_marked - b.is_marked).map((point) => chartPoint(point, scales))));
  const keys = chart.series.map((one) => make("span", `key ${one.style}`, one.name));
  if (chart.series.some((one) => one.points.some((point) => point.is_marked))) keys.push(make("span", "key marked", chart.marked));
  if (chart.limit !== null) keys.push(make("span", "key limit", "limit"));
  const size = { width, height: PLOT.height, role: "group", "aria-label": chart.title };
  panel.replaceChildren(make("p", "", make("b", "", chart.title), ...keys), shape("svg", size, ...chartAxes(chart, scales, width), ...drawn));
  markInChart(chosen);
}

function markInChart(box) {
  for (const point of part("chart").querySelectorAll(".point")) point.classList.toggle("chosen", point.dataset.box === `${box}`);
}

// How a node and a folded run are drawn, and the legend that explains them.

const TAG_WIDTH = 28;
const PADDING = 6;
const CORNER = 5;
const RING = 5; // From a box to the ring that marks it as chosen or found.
const FONTS = { op: "600 12px system-ui, sans-serif", small: "10.5px system-ui, sans-serif" };
const NAMED_SUBGRAPHS = 3; // Of more, the legend has only the tags.
const ruler = document.createElement("canvas").getContext("2d");

function textWidth(text, font) {
  ruler.font = font;
  return ruler.measureText(text).width;
}

// As much of a text as fits. A name keeps its end.
function fitted(text, font, room, keepsEnd = false) {
  if (textWidth(text, font) <= room) return text;
  const letters = [...text];
  const shortened = (count) => keepsEnd
    ? ELLIPSIS + letters.slice(letters.length - count).join("")
    : letters.slice(0, count).join("") + ELLIPSIS;
  let fits = 0;
  let tooMany = letters.length;
  while (tooMany - fits > 1) {
    const count = Math.floor((fits + tooMany) / 2);
    if (textWidth(shortened(count), font) <= room) fits = count;
    else tooMany = count;
  }
  return shortened(fits);
}

function boxText(className, x, y, text, font) {
  const element = shape("text", { class: className, x, y }, text);
  element.style.font = font;
  return element;
}

// The strip at the left says what the colour says.
function tagShapes(tag, left) {
  const top = -BOX_HEIGHT / 2;
  const outline = `M${left + TAG_WIDTH},${top}H${left + CORNER}q${-CORNER},0 ${-CORNER},${CORNER}`
    + `v${BOX_HEIGHT - 2 * CORNER}q0,${CORNER} ${CORNER},${CORNER}H${left + TAG_WIDTH}z`;
  const className = tag.length === 1 ? "tag sign" : "tag";
  return [shape("path", { class: "strip", d: outline }), shape("text", { class: className, x: left + TAG_WIDTH / 2 }, tag)];
}

function changeShapes(change, right) {
  const width = textWidth(change, FONTS.small) + 2 * PADDING;
  const x = right - width - PADDING;
  return [
    shape("rect", { class: "change", x, y: BOX_HEIGHT / 2 - 3, width, height: 13 }),
    boxText("change", x + width / 2, BOX_HEIGHT / 2 + 7, change, FONTS.small),
  ];
}

function badgeShapes(mark, right) {
  const x = right - 2;
  const y = 2 - BOX_HEIGHT / 2;
  const sign = mark === "unknown" ? "?" : "!";
  return [shape("circle", { cx: x, cy: y, r: 8 }), shape("text", { class: "badge", x, y: y + 4.5 }, sign)];
}

// Two lines of text in a frame. `aside` follows the heading where there is room, or with `needsAside` makes room.
function framed(look, width, { heading, aside, needsAside, line, keepsEnd, tip }) {
  const left = -width / 2;
  const frame = { x: left, y: -BOX_HEIGHT / 2, width, height: BOX_HEIGHT };
  const ring = { x: left - RING, y: frame.y - RING, width: width + 2 * RING, height: BOX_HEIGHT + 2 * RING };
  const tagWidth = look.tag ? TAG_WIDTH : 0;
  const middle = tagWidth / 2;
  const room = width - tagWidth - 2 * PADDING - (look.tag ? 0 : 2 * PADDING);
  const asideWidth = aside ? textWidth(` ${aside}`, FONTS.small) : 0;
  const hasAside = aside && (needsAside || textWidth(heading, FONTS.op) + asideWidth <= room);
  const first = boxText("op", middle, -3, fitted(heading, FONTS.op, hasAside ? room - asideWidth : room), FONTS.op);
  if (hasAside) {
    first.append(shape("tspan", {}, ` ${aside}`));
    first.lastChild.style.font = FONTS.small;
  }
  const group = shape("g", { class: `box ${look.tone}` },
    shape("title", {}, tip),
    shape("rect", { class: "ring", ...ring }),
    shape("rect", { class: "body", ...frame }),
    look.tag ? tagShapes(look.tag, left) : [],
    shape("rect", { class: "frame", ...frame }),
    first,
    boxText("line", middle, 11, fitted(line, FONTS.small, room, keepsEnd), FONTS.small));
  if (look.change) {
    group.classList.add("changed");
    group.append(...changeShapes(look.change, -left));
  }
  return group;
}

function boxShape({ op, name, shape: dims, look }) {
  const tip = [name, `${op} ${dims}`, look.meaning, look.figure].filter(Boolean).join("\n");
  const aside = look.figure || dims;
  const needsAside = look.figure !== "";
  const group = framed(look, BOX_WIDTH, { heading: op, aside, needsAside, line: name, keepsEnd: true, tip });
  if (look.share) {
    const width = look.share * (BOX_WIDTH - TAG_WIDTH - 2);
    group.append(shape("rect", { class: "share", x: TAG_WIDTH - BOX_WIDTH / 2, y: BOX_HEIGHT / 2 - 5, width, height: 4 }));
  }
  if (look.mark) {
    group.classList.add("marked", look.mark);
    group.append(...badgeShapes(look.mark, BOX_WIDTH / 2));
  }
  return group;
}

function runShape(members) {
  const counts = new Map();
  for (const { op } of members) counts.set(op, (counts.get(op) ?? 0) + 1);
  const ops = [...counts].sort((a, b) => b[1] - a[1]).map(([op, count]) => `${count} ${op}`).join(", ");
  const { look } = members[0];
  const heading = `+ ${number(members.length)} nodes`;
  const group = framed(look, RUN_WIDTH, { heading, aside: look.meaning, line: ops, tip: `${ops}\nClick to unfold` });
  group.classList.add("run");
  return group;
}

const swatch = ({ tone, tag }) => make("span", `swatch ${tone}`, make("b", "", tag));
const legendKey = (look) => make("span", "key", swatch(look), look.meaning);
const changeKey = (change) => make("span", "key", make("span", "change", change));

function drawLegend() {
  const byMeaning = new Map(view.boxes.map(({ look }) => [look.meaning, look]));
  const looks = [...byMeaning.values()].filter((look) => look.tag);
  looks.sort((a, b) => a.meaning.localeCompare(b.meaning, "en", { numeric: true }));
  const subgraphs = looks.filter((look) => look.tone.startsWith("subgraph"));
  const searching = (wanted, children) => {
    const element = outOfTabOrder(button("", children, () => searchFor(wanted)));
    element.title = `Find: ${wanted}`;
    return element;
  };
  const isShort = (look) => subgraphs.length > NAMED_SUBGRAPHS && subgraphs.includes(look);
  const keys = looks.filter((look) => !isShort(look)).map((look) => searching(look.meaning, legendKey(look)));
  if (subgraphs.some(isShort)) {
    keys.push(make("span", "subgraphs", "subgraphs", subgraphs.map((look) => searching(look.meaning, swatch(look)))));
  }
  const changes = new Set(view.boxes.map(({ look }) => look.change).filter(Boolean));
  keys.push(...[...changes].map((change) => searching(change, changeKey(change))));
  if (view.bar) keys.push(make("span", "key", make("span", "share"), view.bar));
  part("legend").replaceChildren(...keys);
}


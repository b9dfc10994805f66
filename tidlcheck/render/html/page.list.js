// The list beside the graph: its sections, their cards, and the links from a card to its nodes.

const SHOWN_LINKS = 3;
const MORE_LINKS = 200;
const QUIET_LABELS = ["note", "ignored", "cut"];
const reachCard = oneTabStop(part("findings"), ".card");
const entryOfCard = new WeakMap();
const cardOfEntry = new WeakMap();

const allEntries = () => view.sections.flatMap((section) => section.entries);
const boxesHere = (entry) => entry.links.find((links) => links.tab === null)?.boxes ?? [];

function card(note, ...more) {
  const command = ([sentence, line]) => [make("p", "faint", `${sentence}:`), make("pre", "", line)];
  // Without a title, the message follows the label.
  const heading = note.title ? make("b", "", breakable(note.title)) : breakable(note.message);
  return make("div", `card ${note.label}`,
    make("p", "", make("span", "label", note.label), " ", heading),
    [note.title && note.message, ...note.more].map((line) => line && make("p", "", breakable(line))),
    note.help && make("p", "faint", note.help),
    note.commands.flatMap(command),
    ...more);
}

// `entry` is the one that the links belong to, if any.
function linkList({ boxes, caption, tab }, entry, most = SHOWN_LINKS) {
  const target = tab === null ? view : viewNamed(tab);
  const link = (children, box) => button("", children, (event) => {
    follow(target, box, entry);
    // The details are drawn anew, and a link among them is gone.
    if (isByKeyboard(event)) focusDetails();
  });
  const list = make("div", "links", caption && make("span", "faint", caption));
  if (!boxes.length && tab !== null) list.append(link(`Show the ${tab}`));
  list.append(...boxes.slice(0, most).map((box) => link(nameElement(target.boxes[box].name), box)));
  if (boxes.length > most) {
    list.append(button("more", `${number(boxes.length - most)} more`, () => {
      const longer = linkList({ boxes, caption, tab }, entry, most + MORE_LINKS);
      list.replaceWith(longer);
      longer.querySelectorAll("button")[most].focus();
    }));
  }
  return list;
}

function follow(target, box, entry) {
  if (target !== view) {
    visit(target, box);
    return;
  }
  if (entry) markEntry(entry);
  goTo(box, entry?.note);
}

function markEntry(entry) {
  part("findings").querySelector(".current")?.classList.remove("current");
  cardOfEntry.get(entry).classList.add("current");
  reachCard(cardOfEntry.get(entry));
}

// Shows an entry's node, or else the entry itself, without leaving the view.
function showEntry(entry, step = 0) {
  const boxes = boxesHere(entry);
  markEntry(entry);
  if (!boxes.length) {
    choose(null);
    describeEntry(entry);
    return;
  }
  const now = boxes.indexOf(chosen);
  goTo(now < 0 ? boxes[0] : boxes.at((now + step) % boxes.length), entry.note);
}

// A second click goes on to the entry's next node.
function openEntry(entry, step) {
  const first = entry.links[0];
  if (first && first.tab !== null) visit(viewNamed(first.tab), first.boxes[0]);
  else showEntry(entry, step);
}

function entryCard(entry) {
  // The advice is in the details, and leaving it out here lets the list show more findings at once.
  const note = boxesHere(entry).length ? { ...entry.note, help: "", commands: [] } : entry.note;
  const element = outOfTabOrder(card(note, entry.links.map((links) => linkList(links, entry))));
  entryOfCard.set(element, entry);
  cardOfEntry.set(entry, element);
  return onClick(element, (event) => {
    // Someone who drags over a name to copy it does not mean to go anywhere.
    const wasSelecting = event.detail === 1 && !getSelection().isCollapsed;
    if (!wasSelecting) openEntry(entry, element.classList.contains("current") ? 1 : 0);
  });
}

function drawList() {
  const sections = view.sections.filter(({ entries, if_empty }) => entries.length || if_empty);
  const heading = ({ title, entries }) => [title, " ", make("span", "count", number(entries.length))];
  const elements = sections.map((section) => make("section", "",
    make("h3", "", heading(section)),
    section.entries.length ? section.entries.map(entryCard) : make("p", "faint", section.if_empty)));
  const jump = (section, at) => button("", heading(section), () => {
    part("findings").scrollTop = elements[at].offsetTop;
    elements[at].querySelector(".card")?.focus({ preventScroll: true });
  });
  part("contents").replaceChildren(...(sections.length > 1 ? sections.map(jump) : []));
  part("findings").replaceChildren(...elements);
  part("findings").scrollTop = 0;
  reachCard(part("findings").querySelector(".card"));
}

// The entry that a view opens at: the first that matters and has a node.
function firstEntry() {
  return allEntries().find((entry) => boxesHere(entry).length && !QUIET_LABELS.includes(entry.note.label));
}

// The details follow the arrow keys.
part("findings").addEventListener("keydown", (event) => {
  const entry = entryOfCard.get(document.activeElement);
  if (!entry || event.altKey || event.ctrlKey || event.metaKey) return;
  if (event.key === "Enter" || event.key === " ") {
    event.preventDefault();
    openEntry(entry, 0);
    focusDetails();
  } else if (event.key === "ArrowRight" || event.key === "ArrowLeft") {
    showEntry(entry, event.key === "ArrowRight" ? 1 : -1);
  } else if (event.defaultPrevented) {
    showEntry(entry);
  }
});


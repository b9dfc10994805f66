// The details of the chosen node, or of an entry that has none.

const KEYS = [
  ["\u2191 \u2193", "move in the list or the graph"],
  ["\u2190 \u2192", "move in a card or the chart"],
  ["Enter", "go to the details"],
  ["Esc", "go back from them"],
  ["/", "search"],
];
let beforeDetails; // Where the focus was.

function fillDetails(...children) {
  const keys = KEYS.map(([key, meaning]) => make("p", "faint", make("kbd", "", key), " ", meaning));
  part("details").replaceChildren(make("div", "", ...children, detailsSection("Keys", keys)));
  part("details").scrollTop = 0;
}

const detailsSection = (title, items) => items.length > 0 && make("section", "", make("h3", "", title), items);
const noteCard = (note, ...more) => card(note, note.evidence && make("p", "faint", `Evidence: ${note.evidence}`), ...more);

function describeNothing() {
  fillDetails(make("p", "faint", "Choose a card or a node to see its details."));
}

function describeEntry({ note, links }) {
  const scope = !links.length && make("p", "faint", "This is about no single node.");
  fillDetails(noteCard(note, links.map((one) => linkList(one))), scope);
}

// `reason` is the note that led here. It comes first, and is added if the node has none like it.
function describeBox({ op, name, look, inputs, outputs, attributes }, reason) {
  const isLikeReason = (note) => reason && note.title === reason.title && note.label === reason.label;
  const first = look.notes.filter(isLikeReason);
  if (reason && !first.length) first.push(reason);
  const notes = [...first, ...look.notes.filter((note) => !isLikeReason(note))];
  const port = ({ name, type, origin, boxes }) => make("div", "port",
    make("p", "", code(name), " ", make("b", "", type)),
    origin && make("p", "faint", breakable(origin)),
    linkList({ boxes, caption: "", tab: null }));
  const attribute = ([key, value]) => make("p", "", code(key), " = ", value);
  fillDetails(
    make("h2", "", op),
    make("p", "", code(name)),
    make("p", "place", legendKey(look), look.change && changeKey(look.change)),
    notes.map((note) => noteCard(note)),
    detailsSection("Inputs", inputs.map(port)),
    detailsSection("Outputs", outputs.map(port)),
    detailsSection("Attributes", attributes.map(attribute)),
  );
}

function focusDetails() {
  const { activeElement } = document;
  if (activeElement !== document.body && !part("details").contains(activeElement)) beforeDetails = activeElement;
  part("details").focus();
}

onKeys(part("details"), {
  Escape: () => (beforeDetails?.isConnected ? beforeDetails : part("findings").querySelector("[tabindex='0']"))?.focus(),
});


// Search. Enter goes to the best match and then to the next, and Shift+Enter to the one before.

const QUOTES = /['"`\u2018\u2019\u201c\u201d]/g;
const WHOLE_NAME = 0, WHOLE_TENSOR = 1, WHOLE_TERM = 2, IN_NAME = 3, IN_TERM = 4, IN_TEXT = 5;

let matches = []; // Each has a box, or an entry of the list that has none. The best comes first.
let foundBoxes = new Set();
let matchAt = null;
const searchedTexts = new WeakMap();

// Messages quote names, and people paste them so.
const normalized = (text) => text.replace(QUOTES, "").trim().toLowerCase();
const noteTexts = (note) => [note.label, note.title, note.message, note.help, ...note.more];

// What a box is found by: its own names, its tensors, the terms that class it, and all that is said about it.
function textsOf(box) {
  if (!searchedTexts.has(box)) {
    const { op, name, look, inputs, outputs } = box;
    const stored = inputs.filter((port) => !port.boxes.length);
    const texts = {
      names: [name, `${op} ${name}`],
      tensors: [...outputs, ...stored].map((port) => port.name),
      terms: [op, look.meaning, look.tag, look.change, ...look.notes.flatMap(({ title }) => [title, ...title.split(" ")])],
      prose: [...look.notes.flatMap(noteTexts), ...stored.map((port) => port.origin)],
    };
    for (const key in texts) texts[key] = texts[key].map(normalized);
    searchedTexts.set(box, texts);
  }
  return searchedTexts.get(box);
}

// Lower is better, and null is no match.
function rankOf(box, wanted) {
  const { names, tensors, terms, prose } = textsOf(box);
  const holdsIt = (text) => text.includes(wanted);
  if (names.includes(wanted)) return WHOLE_NAME;
  if (tensors.includes(wanted)) return WHOLE_TENSOR;
  if (terms.includes(wanted)) return WHOLE_TERM;
  if (holdsIt(names[0]) || tensors.some(holdsIt)) return IN_NAME;
  if (terms.some(holdsIt)) return IN_TERM;
  return prose.some(holdsIt) ? IN_TEXT : null;
}

function matchesOf(typed) {
  const wanted = normalized(typed);
  if (!wanted) return [];
  let found = view.boxes.map((box, at) => ({ box: at, rank: rankOf(box, wanted) })).filter(({ rank }) => rank !== null);
  // "subgraph 1" does not mean subgraph 12, nor "Conv" every node whose help speaks of one.
  if (found.some(({ rank }) => rank === WHOLE_TERM)) found = found.filter(({ rank }) => rank <= WHOLE_TERM);
  // Of names that differ only in case, the one that was typed comes first.
  const isAsTyped = ({ box }) => view.boxes[box].name === typed.trim();
  found.sort((a, b) => a.rank - b.rank || isAsTyped(b) - isAsTyped(a));
  if (found.length) return found;
  const saysIt = ({ note }) => noteTexts(note).some((text) => normalized(text).includes(wanted));
  return allEntries().filter(saysIt).map((entry) => ({ entry }));
}

function search() {
  const typed = part("search").value;
  matches = matchesOf(typed);
  matchAt = null;
  foundBoxes = new Set(matches.map(({ box }) => box));
  part("matches").hidden = !typed.trim();
  part("matches").disabled = !matches.length;
  part("matches").textContent = `${number(matches.length)} found`;
  markBoxes();
}

function nextMatch(step) {
  if (!matches.length) return;
  matchAt ??= step > 0 ? -1 : 0;
  matchAt = (matchAt + step + matches.length) % matches.length;
  part("matches").textContent = `${number(matchAt + 1)} of ${number(matches.length)}`;
  const { box, entry } = matches[matchAt];
  if (entry) {
    showEntry(entry);
    cardOfEntry.get(entry).scrollIntoView({ block: "nearest" });
  } else {
    goTo(box);
  }
}

function searchFor(text) {
  if (part("search").value !== text) {
    part("search").value = text;
    search();
  }
  nextMatch(1);
}

part("search").addEventListener("input", search);
onKeys(part("search"), { Enter: (event) => nextMatch(event.shiftKey ? -1 : 1) });
onClick(part("matches"), (event) => nextMatch(event.shiftKey ? -1 : 1));
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === part("search") || !view.boxes.length) return;
  event.preventDefault();
  part("search").select();
});


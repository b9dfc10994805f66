// The data, and the helpers that make elements of it.
// Its types are in view.py. Its strings go into text nodes only, never into markup.

const { views, shown, box: [BOX_WIDTH, BOX_HEIGHT] } = JSON.parse(document.getElementById("data").textContent);
const ELLIPSIS = "\u2026";

let view; // The one that is shown.

const part = (id) => document.getElementById(id);
const number = (count) => count.toLocaleString("en");
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

// Children that are empty or false are left out, and arrays are flattened.
function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  for (const child of children.flat()) {
    if (child) element.append(child);
  }
  return element;
}

function shape(tag, attributes, ...children) {
  const element = document.createElementNS(part("drawing").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat()) element.append(child);
  return element;
}

function onClick(element, action) {
  element.addEventListener("click", (event) => {
    event.stopPropagation();
    action(event);
  });
  return element;
}

const button = (className, children, action) => onClick(make("button", className, children), action);

// A click that a key made has no count of presses.
const isByKeyboard = (event) => event.detail === 0;

// `actions` has a function for each key. Keys with a modifier stay the browser's.
function onKeys(element, actions) {
  element.addEventListener("keydown", (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey || !(event.key in actions)) return;
    event.preventDefault();
    actions[event.key](event);
  });
}

// The arrow keys, Home and End, for moving among the items of a list. `move` takes a number of steps.
function movingKeys(move, back = "ArrowUp", forward = "ArrowDown") {
  return { [back]: () => move(-1), [forward]: () => move(1), Home: () => move(-Infinity), End: () => move(Infinity) };
}

// Makes the items in a container one stop of the Tab key: `reach` moves that stop to an item, with its buttons.
function oneTabStop(container, selector, keys = []) {
  const items = () => [...container.querySelectorAll(selector)];
  let current;

  function reach(item) {
    for (const [element, tabIndex] of [[current, -1], [item, 0]]) {
      if (element) [element, ...element.querySelectorAll("button")].forEach((one) => (one.tabIndex = tabIndex));
    }
    current = item;
  }

  function move(steps) {
    const all = items();
    all[clamp(all.indexOf(current) + steps, 0, all.length - 1)]?.focus();
  }

  container.addEventListener("focusin", (event) => {
    const item = event.target.closest(selector);
    if (item) reach(item);
  });
  onKeys(container, movingKeys(move, ...keys));
  return reach;
}

function outOfTabOrder(item) {
  for (const element of [item, ...item.querySelectorAll("button")]) element.tabIndex = -1;
  return item;
}

// A name that is too long loses its start, since names differ at their ends. The tooltip has it whole.
function nameElement(name) {
  const element = make("span", "name", make("bdi", "", name));
  element.title = name;
  return element;
}

// A long name wraps after its slashes, and not in the middle of a word.
const breakable = (text) => text.split(/(?<=[^/\s']\/)/).flatMap((piece, at) => (at ? [make("wbr"), piece] : [piece]));
const code = (text) => make("code", "", breakable(text));

// A verdict or a label as a class of the style sheet.
const accentOf = (label) => label.replaceAll(" ", "-");


// Describes elements as plain data, and brings the document in line with a description. Elements
// that stay are kept, and so are focus and typing. A string only ever becomes a text node.

const SVG_TAGS = ["svg", "path", "line", "circle", "text"];

// For each element, the description from which it was last drawn.
const drawn = new WeakMap();

// An element. Children may be nested in arrays, and those that are false, null or empty are left out.
export function h(tag, props, ...children) {
  const kept = children.flat(Infinity).filter((child) => child || child === 0);
  const asNode = (child) => (child.tag ? child : { tag: "#text", props: {}, text: String(child) });
  return { tag, props: props ?? {}, children: kept.map(asNode) };
}

// As `draw`. An element that is moved keeps the focus, one that goes hands it on, and nothing scrolls.
export function drawKeepingFocus(parent, node) {
  const focused = document.activeElement;
  const before = [...parent.querySelectorAll("button, select, input")];
  draw(parent, node);
  if (!before.includes(focused) || document.activeElement === focused) return;

  const successor = document.getElementById(focused.dataset.successor);
  const earlier = before.slice(0, before.indexOf(focused)).reverse();
  const target = [focused, successor, ...earlier].find((element) => element?.isConnected);
  target?.focus({ preventScroll: true });
}

// Makes `parent`'s children those of `node`. A child is recognised by its tag and its key, id or class.
function draw(parent, node) {
  const identity = ({ tag, props }) => `${tag} ${props.key ?? props.id ?? props.class?.split(" ")[0]}`;
  const old = new Map();
  for (const element of parent.childNodes) {
    const name = identity(drawn.get(element));
    if (!old.has(name)) old.set(name, []);
    old.get(name).push(element);
  }

  // Each child takes the first old element of its identity. Those that are left over go.
  const elements = node.children.map((child) => old.get(identity(child))?.shift() ?? create(child));
  for (const gone of [...old.values()].flat()) gone.remove();
  elements.forEach((element, index) => {
    if (parent.childNodes[index] !== element) parent.insertBefore(element, parent.childNodes[index] ?? null);
    update(element, node.children[index]);
  });
}

function create({ tag }) {
  if (tag === "#text") return document.createTextNode("");
  if (SVG_TAGS.includes(tag)) return document.createElementNS("http://www.w3.org/2000/svg", tag);
  return document.createElement(tag);
}

// Gives an element the text, children and properties of `node`.
function update(element, node) {
  const before = drawn.get(element)?.props ?? {};
  drawn.set(element, node);
  if (node.tag === "#text") {
    if (element.data !== node.text) element.data = node.text;
    return;
  }
  draw(element, node);
  for (const name of Object.keys({ ...before, ...node.props })) {
    const value = node.props[name];
    if (name === "value" && element.matches("input, select")) {
      // What the user is typing is replaced only by a value that has changed.
      if (value !== before.value || element !== document.activeElement) element.value = value;
    } else if (name.startsWith("on")) {
      element[name] = value;
    } else if (name !== "key" && value !== before[name]) {
      const isAbsent = value == null || (value === false && !name.startsWith("aria-"));
      if (isAbsent) element.removeAttribute(name);
      else element.setAttribute(name, value);
    }
  }
}

// Building elements, and updating a page in place. Strings only ever become text nodes.

const SVG = "http://www.w3.org/2000/svg";
const HANDLERS = ["onclick", "onchange", "onpointermove", "onpointerleave"];

const present = (children) =>
  children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");

function fill(element, properties, children) {
  for (const [name, value] of Object.entries(properties ?? {})) {
    if (name.startsWith("on") || name === "checked") element[name] = value;
    else if (name === "key") element.dataset.key = value;
    else if (value === true) element.setAttribute(name, "");
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

export const h = (tag, properties, ...children) =>
  fill(document.createElement(tag), properties, children);

export const svg = (tag, properties, ...children) =>
  fill(document.createElementNS(SVG, tag), properties, children);

/** Make `nodes` the children, without moving the one with the focus, which would lose it. */
export function arrange(parent, nodes) {
  const wanted = new Set(nodes);
  for (const child of [...parent.childNodes]) if (!wanted.has(child)) child.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next || (node.parentNode === parent && node.contains(document.activeElement))) {
      // Whatever this passes over comes later in `nodes`, and is moved then.
      next = node.nextSibling;
    } else {
      parent.insertBefore(node, next);
    }
  }
}

/**
 * Make the children look like these, keeping the nodes that are there, and with them the focus,
 * the selection and scroll positions. Nodes pair up by `key`, or else by tag and order.
 */
export function patch(parent, ...children) {
  const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
  const old = Map.groupBy(parent.childNodes, identity);
  const nodes = present(children).map((child) => {
    const node = child instanceof Node ? child : document.createTextNode(child);
    const kept = old.get(identity(node))?.shift();
    return kept ? update(kept, node) : node;
  });
  arrange(parent, nodes);
}

function update(kept, fresh) {
  if (kept.nodeType === Node.TEXT_NODE) {
    if (kept.data !== fresh.data) kept.data = fresh.data;
    return kept;
  }
  for (const name of kept.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") kept.removeAttribute(name);
  }
  for (const name of fresh.getAttributeNames()) {
    const value = fresh.getAttribute(name);
    if (kept.getAttribute(name) !== value && name !== "open") kept.setAttribute(name, value);
  }
  for (const name of HANDLERS) if (kept[name] !== fresh[name]) kept[name] = fresh[name];
  if (kept.type === "checkbox") kept.checked = fresh.checked;
  patch(kept, [...fresh.childNodes]);
  return kept;
}

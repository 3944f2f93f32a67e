// Building the page. A string is only ever a text node or an attribute's value, never markup.

export const byId = (id) => document.getElementById(id);

const SVG_TAGS = new Set(["svg", "path"]);

/** `el("a.chip", { href }, "text", child)`. The attributes are optional. Null and false are left out. */
export function el(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) node.setAttribute("class", classes.join(" "));
  const attributes = content[0]?.constructor === Object ? content.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null) setAttribute(node, name, value);
  }
  node.append(...content.flat(Infinity).filter((child) => child != null && child !== false));
  return node;
}

/** Make the parent hold this content. Nodes are changed in place, so focus, selection and scrolling survive. */
export function show(parent, ...content) {
  reconcile(parent, el("div", ...content));
}

/** A node with a `data-key` stays the node of that key when others come and go round it. */
function reconcile(parent, model) {
  const wanted = [...model.childNodes];
  const keyOf = (node) => node.dataset?.key;
  const keys = new Set(wanted.map(keyOf));
  for (const old of [...parent.children]) if (keyOf(old) !== undefined && !keys.has(keyOf(old))) old.remove();
  wanted.forEach((fresh, index) => {
    const old = parent.childNodes[index];
    if (!old || keyOf(old) !== keyOf(fresh)) parent.insertBefore(fresh, old ?? null);
    else if (old.nodeName !== fresh.nodeName) old.replaceWith(fresh);
    else if (!old.isEqualNode(fresh)) update(old, fresh);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function update(old, fresh) {
  if (old instanceof Text) {
    old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name); // `open` is the reader's choice
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) setAttribute(old, name, value);
  }
  reconcile(old, fresh);
}

function setAttribute(node, name, value) {
  if (name === "style")
    node.style.cssText = value; // the content security policy forbids the attribute itself
  else node.setAttribute(name, value);
}

/** Scroll the list that a node is in until it shows, and leave the page where it is. */
export function reveal(node, list) {
  const [inner, outer] = [node, list].map((each) => each?.getBoundingClientRect());
  if (inner && (inner.top < outer.top || inner.bottom > outer.bottom)) {
    list.scrollTop += inner.top - outer.top - (outer.height - inner.height) / 2;
  }
}

export const withoutNulls = (query) => new URLSearchParams(Object.entries(query).filter(([, value]) => value != null));

export const address = (view, query) => `#${view}?${withoutNulls(query)}`;

/** Keep the address true of what is shown, for a link or for Back, without opening the view again. */
export const rewriteAddress = (view, query) => history.replaceState(null, "", address(view, query));

const TAIL = 8;

/** An id that loses its middle when there is no room, since long ones often differ only at the end. */
export function cut(text) {
  const letters = [...text];
  if (letters.length <= 2 * TAIL) return el("span", text);
  return el("span.cut", el("span", letters.slice(0, -TAIL).join("")), el("span", letters.slice(-TAIL).join("")));
}

export const empty = (title, ...advice) => el("p.empty", el("strong", title), el("span", advice));

export const card = (title, ...content) => el("section.card", el("header", el("h2", title)), content);

/** Places a mark between two shares of its track's width. */
export const between = (from, to) => `left: ${100 * from}%; width: ${100 * (to - from)}%`;

export const meter = (share) => el("span.meter", el("i", { style: between(0, share) }));

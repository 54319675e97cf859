// Views describe elements, and `patch` makes the document agree. What has not changed is left
// alone, so focus, selection and scrolling outlast an update. Text is never parsed as markup.

/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => void)>} Attributes */
/** @typedef {{tag: string, attributes: Attributes, children: (View | string)[]}} View */
/** @typedef {View | string | false | null | undefined} Child */
/** @typedef {Child | (Child | Child[])[]} Children */

/**
 * @param {string} selector A tag and its classes, as in `p.note`.
 * @param {Attributes} attributes `key` tells siblings apart, `on…` listens, and `--…` is for CSS.
 * @param {Children[]} children
 * @returns {View}
 */
function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const names = [...classes, attributes.class].filter(Boolean).join(" ");
  return { tag, attributes: { ...attributes, class: names || null }, children: shown(children) };
}

/** @param {Children[]} children */
function shown(children) {
  return /** @type {(View | string)[]} */ (children.flat(2).filter(Boolean));
}

/** @type {Map<string, {inputs: unknown[], result: unknown}>} */
const memos = new Map();

/**
 * Makes something anew only when its inputs have changed. `patch` skips a view that it has seen.
 * @template T
 * @param {string} name
 * @param {unknown[]} inputs
 * @param {() => T} make
 */
function memo(name, inputs, make) {
  const known = memos.get(name);
  const isSame = known?.inputs.every((input, index) => input === inputs[index]);
  if (!isSame) memos.set(name, { inputs, result: make() });
  return /** @type {T} */ (memos.get(name)?.result);
}

/** @type {WeakMap<Node, Attributes>} */
const applied = new WeakMap();

/**
 * @param {Element} parent
 * @param {(View | string)[]} children
 */
function patch(parent, children) {
  /** @type {(tag: string, attributes?: Attributes) => string} */
  const kind = (tag, attributes) => `${tag} ${attributes?.key ?? ""}`;
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const node of parent.childNodes) {
    const own = kind(node instanceof Element ? node.localName : "", applied.get(node));
    spare.get(own)?.push(node) ?? spare.set(own, [node]);
  }
  const nodes = children.map((child) => {
    if (typeof child === "string") {
      const node = spare.get(kind(""))?.shift() ?? document.createTextNode(child);
      if (node.nodeValue !== child) node.nodeValue = child;
      return node;
    }
    const node = spare.get(kind(child.tag, child.attributes))?.shift() ?? create(child.tag, parent);
    update(/** @type {HTMLElement} */ (node), child);
    return node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @type {(tag: string, parent: Element) => Element} */
function create(tag, parent) {
  const space = tag === "svg" ? "http://www.w3.org/2000/svg" : parent.namespaceURI;
  return document.createElementNS(space, tag);
}

/** @type {(element: HTMLElement, view: View) => void} */
function update(element, { attributes, children }) {
  const before = applied.get(element) ?? {};
  if (before === attributes) return;
  patch(element, children);
  for (const name of Object.keys({ ...before, ...attributes })) {
    const value = attributes[name] ?? null;
    if (name === "key" || value === (before[name] ?? null)) continue;
    if (name.startsWith("on") || name === "value") Reflect.set(element, name, value);
    else if (name.startsWith("--"))
      element.style.setProperty(name, value === null ? "" : `${value}`);
    else if (value === null) element.removeAttribute(name);
    else element.setAttribute(name, `${value}`);
  }
  applied.set(element, attributes);
}

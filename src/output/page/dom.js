// A small virtual DOM. Views describe elements with `h`, and `patch` updates the document to match.
// `patch` reuses existing nodes, so focus, text selection and scroll positions survive an update.
// Strings always become text nodes and are never parsed as HTML, so log text cannot inject markup.

/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => void)>} Attributes */
/** @typedef {{tag: string, attributes: Attributes, children: (VNode | string)[]}} VNode A description of one element. */
/** @typedef {VNode | string | false | null | undefined} Child A falsy child renders nothing, so views can write `condition && h(…)`. */
/** @typedef {Child | (Child | Child[])[]} Children */

/**
 * Describes an element. The name is the usual one for this function in virtual DOM libraries.
 * @param {string} selector A tag and its classes, as in `p.note`.
 * @param {Attributes} attributes Three kinds are special: `key` identifies the element among its
 *   siblings, `on…` sets an event handler, and `--…` sets a CSS custom property.
 * @param {Children[]} children
 * @returns {VNode}
 */
function h(selector, attributes = {}, ...children) {
  const [tag, ...selectorClasses] = selector.split(".");
  const classes = [...selectorClasses, attributes.class].filter(Boolean).join(" ");
  return {
    tag,
    attributes: { ...attributes, class: classes || null },
    children: flattenChildren(children),
  };
}

/**
 * Flattens nested lists of children, and drops the falsy ones.
 * @param {Children[]} children
 */
function flattenChildren(children) {
  return /** @type {(VNode | string)[]} */ (children.flat(2).filter(Boolean));
}

/** @type {Map<string, {inputs: unknown[], result: unknown}>} */
const memoCache = new Map();

/**
 * Returns the result cached under `name`, and calls `compute` only when an input has changed.
 * `patch` skips a `VNode` that it has already applied, so a cached chart costs nothing to redraw.
 * @template T
 * @param {string} name
 * @param {unknown[]} inputs Compared by identity.
 * @param {() => T} compute
 */
function memoize(name, inputs, compute) {
  const cached = memoCache.get(name);
  const isUpToDate = cached?.inputs.every((input, index) => input === inputs[index]);
  if (!isUpToDate) memoCache.set(name, { inputs, result: compute() });
  return /** @type {T} */ (memoCache.get(name)?.result);
}

/**
 * The attributes that were last applied to each element.
 * @type {WeakMap<Node, Attributes>}
 */
const appliedAttributes = new WeakMap();

/**
 * Updates the children of `parent` to match `children`. An existing node is reused for a child that
 * has the same tag and `key`.
 * @param {Element} parent
 * @param {(VNode | string)[]} children
 */
function patch(parent, children) {
  /** @type {(tag: string, attributes?: Attributes) => string} */
  const reuseKey = (tag, attributes) => `${tag} ${attributes?.key ?? ""}`;
  /** @type {Map<string, ChildNode[]>} */
  const unusedNodes = new Map();
  for (const node of parent.childNodes) {
    const key = reuseKey(
      node instanceof Element ? node.localName : "",
      appliedAttributes.get(node),
    );
    unusedNodes.get(key)?.push(node) ?? unusedNodes.set(key, [node]);
  }
  const nodes = children.map((child) => {
    if (typeof child === "string") {
      const node = unusedNodes.get(reuseKey(""))?.shift() ?? document.createTextNode(child);
      if (node.nodeValue !== child) node.nodeValue = child;
      return node;
    }
    const reused = unusedNodes.get(reuseKey(child.tag, child.attributes))?.shift();
    const node = reused ?? createElement(child.tag, parent);
    updateElement(/** @type {HTMLElement} */ (node), child);
    return node;
  });
  for (const node of [...unusedNodes.values()].flat()) node.remove();
  // Move only the nodes that are out of order, because a node loses the focus when it is moved.
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @type {(tag: string, parent: Element) => Element} */
function createElement(tag, parent) {
  const namespace = tag === "svg" ? "http://www.w3.org/2000/svg" : parent.namespaceURI;
  return document.createElementNS(namespace, tag);
}

/** @type {(element: HTMLElement, description: VNode) => void} */
function updateElement(element, { attributes, children }) {
  const previous = appliedAttributes.get(element) ?? {};
  // The same object means a memoized `VNode`, so nothing below this element has changed either.
  if (previous === attributes) return;
  patch(element, children);
  for (const name of Object.keys({ ...previous, ...attributes })) {
    const value = attributes[name] ?? null;
    if (name === "key" || value === (previous[name] ?? null)) continue;
    if (name.startsWith("on") || name === "value") Reflect.set(element, name, value);
    else if (name.startsWith("--"))
      element.style.setProperty(name, value === null ? "" : `${value}`);
    else if (value === null) element.removeAttribute(name);
    else element.setAttribute(name, `${value}`);
  }
  appliedAttributes.set(element, attributes);
}

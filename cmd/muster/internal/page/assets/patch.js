"use strict";
// patch makes the view on show like one that was fetched. It touches only what differs, so that the focus, the
// selection, the scroll position and what has been typed all stay.

function patch(node, wanted) {
  if (node.isEqualNode(wanted)) return;
  if (node.nodeName !== wanted.nodeName || node.id !== wanted.id) return node.replaceWith(wanted);
  if (node.nodeType !== Node.ELEMENT_NODE) return void (node.nodeValue = wanted.nodeValue);
  if (node.nodeName === "DETAILS") wanted.open = node.open;
  for (const name of node.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  patchChildren(node, wanted);
}

// childrenByKey names each child, so that it is known again when others come and go. An element goes by its data-key, or
// else by its turn among those like it. A text goes by the element before it.
function childrenByKey(parent) {
  const children = new Map();
  const turns = new Map();
  let element = "";
  for (const child of parent.childNodes) {
    const isElement = child.nodeType === Node.ELEMENT_NODE;
    const kind = isElement ? `${child.nodeName} ${child.id} ${child.dataset.key ?? ""}` : `${element} ${child.nodeName}`;
    turns.set(kind, (turns.get(kind) ?? 0) + 1);
    const key = `${kind} ${turns.get(kind)}`;
    children.set(key, child);
    if (isElement) element = key;
  }
  return children;
}

function patchChildren(parent, wanted) {
  const children = childrenByKey(parent);
  const wantedChildren = childrenByKey(wanted);
  for (const [key, child] of children) {
    if (!wantedChildren.has(key)) child.remove();
  }
  let next = parent.firstChild;
  for (const [key, wantedChild] of wantedChildren) {
    const child = children.get(key);
    // A node that is moved loses the focus and the selection, so the others move around one that has either.
    if (child && (child === next || (next?.compareDocumentPosition(child) & Node.DOCUMENT_POSITION_FOLLOWING && isInUse(child)))) {
      next = child.nextSibling;
    } else {
      parent.insertBefore(child ?? wantedChild, next);
    }
    if (child) patch(child, wantedChild);
  }
}

function isInUse(node) {
  const selection = getSelection();
  return node.contains(document.activeElement) || (!selection.isCollapsed && node.contains(selection.anchorNode));
}

// holdingPlace makes an update, and then scrolls so that what the visitor looks at is where it was. That is the element
// with the focus if it is in sight, or else most of the rows that are.
function holdingPlace(update) {
  const top = (node) => node.getBoundingClientRect().top;
  const inSight = (selector) => [...document.querySelectorAll(selector)].filter((node) => top(node) >= 0 && top(node) < innerHeight);
  const focused = inSight("main :focus");
  const anchors = (focused.length ? focused : inSight("main :is(tr, li, h2)")).map((node) => [node, top(node)]);
  update();
  const shifts = anchors.filter(([node]) => node.isConnected).map(([node, before]) => top(node) - before).sort((a, b) => a - b);
  if (scrollY > 0 && shifts.length) scrollBy(0, shifts[shifts.length >> 1]);
}

// Makes an element's children match a fresh copy, touching only what differs, so that focus,
// selection, open <details> and typed text all stay. Elements are matched by data-key, and
// those with data-keep are never looked into.

const keyOf = (node) => node.dataset?.key;
const isStale = (node) => node.dataset?.stale !== undefined;
const THE_READERS_OWN = new Set(["open", "aria-busy", "aria-disabled", "data-sent"]);

// `added(element)` hears of each new element, and `mayRemove(element)` can spare an old one.
export function patchChildren(old, fresh, hooks) {
  const wanted = new Set([...fresh.children].map(keyOf));
  const kept = new Map();
  for (const child of [...old.children].filter(keyOf)) {
    if (wanted.has(keyOf(child))) kept.set(keyOf(child), child);
    else if (hooks.mayRemove(child)) child.remove();
    else child.dataset.stale = "";
  }

  let cursor = old.firstChild;
  const advance = () => {
    const passed = cursor;
    cursor = cursor.nextSibling;
    return passed;
  };
  for (const next of [...fresh.childNodes]) {
    let match = kept.get(keyOf(next));
    // Moving an element would cost it its focus, so what stands before it makes way.
    while (cursor && cursor !== match && (isStale(cursor) || (match && !keyOf(cursor)))) {
      const passed = advance();
      if (!isStale(passed)) passed.remove();
    }
    if (!keyOf(next) && cursor && !keyOf(cursor) && cursor.nodeName === next.nodeName) {
      match = cursor;
    }
    if (!match) {
      old.insertBefore(next, cursor);
      if (next.nodeType === Node.ELEMENT_NODE) hooks.added(next);
      continue;
    }
    if (match === cursor) advance();
    else old.insertBefore(match, cursor);
    patch(match, next, hooks);
  }
  while (cursor) {
    const passed = advance();
    if (!isStale(passed)) passed.remove();
  }
}

function patch(old, fresh, hooks) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.hasAttribute("data-keep")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (THE_READERS_OWN.has(name) || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  patchChildren(old, fresh, hooks);
}

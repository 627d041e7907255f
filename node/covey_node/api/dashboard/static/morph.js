// Makes a part of the page equal to its fresh copy, and leaves focus, scroll and whatever is being typed alone.

// A control that acts on something else is another element, and inherits no focus, press or draft.
const kind = (node) => `${node.nodeName}#${node.getAttribute?.("id") ?? ""} ${node.dataset?.means ?? ""}`;

export function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    // Text that only grows is appended, which keeps a selection in it.
    if (!fresh.data.startsWith(old.data)) old.data = fresh.data;
    else if (fresh.length > old.length) old.appendData(fresh.data.slice(old.length));
    return;
  }
  // An open dialog still names the attempt or revision that its user saw.
  if (old.matches("[data-keep], dialog[open], select:focus")) return;
  const atEnd = old.matches("[data-follows]") && old.scrollHeight - old.scrollTop - old.clientHeight < 8;
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  morphChildren(old, fresh);
  if (atEnd) old.scrollTop = old.scrollHeight;
}

function morphChildren(old, fresh) {
  const spare = Map.groupBy(old.childNodes, kind);
  const pairs = [...fresh.childNodes].map((child) => [spare.get(kind(child))?.shift(), child]);
  // An open dialog stays where it is, even if what it is about has gone. Its user's keys would land elsewhere.
  const dialog = document.querySelector("dialog[open]");
  for (const node of [...spare.values()].flat()) if (!node.contains(dialog)) node.remove();
  let place = old.firstChild;
  for (const [match, child] of pairs) {
    // Moving an element would take its focus away, so the text between elements gives way instead.
    while (match?.nodeType === Node.ELEMENT_NODE && place?.nodeType === Node.TEXT_NODE) {
      const text = place;
      place = place.nextSibling;
      text.remove();
    }
    if (match && (match === place || match.contains(dialog))) place = match.nextSibling;
    else old.insertBefore(match ?? child, place);
    if (match) morph(match, child);
  }
}

// Brings elements up to date in place, so that focus, scrolling, open lists and plots stay as they are.

const identity = (node) => [node.nodeName, node.id, node.name, node.dataset?.panel, node.dataset?.chart].join();

export function morph(parent, wanted) {
  const children = [...wanted.childNodes];
  children.forEach((next, index) => {
    const present = parent.childNodes[index];
    if (!present) parent.append(next);
    else if (identity(present) !== identity(next)) present.replaceWith(next);
    else if (next.nodeType === Node.ELEMENT_NODE) update(present, next);
    else if (present.data !== next.data) present.data = next.data;
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

function update(element, next) {
  if (element.dataset.chart) return;
  for (const { name, value } of next.attributes) {
    if (element.getAttribute(name) !== value) element.setAttribute(name, value);
  }
  for (const name of element.getAttributeNames()) {
    if (!next.hasAttribute(name) && name !== "open") element.removeAttribute(name);
  }
  const { checked, value } = next;
  if (!element.dataset.panel) morph(element, next);
  if (element.type === "checkbox") element.checked = checked;
  if (element.nodeName === "SELECT" && element.value !== value) element.value = value;
}

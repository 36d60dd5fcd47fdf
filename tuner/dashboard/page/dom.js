// Builds and updates elements. Text is only ever set as text.

/** `element("p.note", { title: "x" }, "text", child)`. Attributes and children that are null or false are left out. */
export function element(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  const made = document.createElement(tag);
  if (classes.length) made.className = classes.join(" ");
  for (const item of content.flat(Infinity)) {
    if (item === null || item === undefined || item === false) continue;
    if (item.constructor !== Object) made.append(item);
    else {
      for (const [name, value] of Object.entries(item)) {
        if (value !== null && value !== undefined && value !== false) made.setAttribute(name, value);
      }
    }
  }
  return made;
}

/** Gives `parent` these children. What is the same stays in place, and so keeps its focus, scroll and selected text. */
export function fill(parent, ...children) {
  patchChildren(parent, element("div", children));
}

function patchChildren(old, fresh) {
  const wanted = [...fresh.childNodes];
  const present = [...old.childNodes];
  let next = 0;
  for (const [index, node] of wanted.entries()) {
    // A node that is still wanted further down is not written over, so an insertion above it leaves it alone.
    const isNeededLater = (own) => !own.isEqualNode(node) && wanted.slice(index + 1).some((n) => n.isEqualNode(own));
    const equal = present.findIndex((own, at) => at >= next && own.isEqualNode(node));
    if (equal >= 0) {
      while (next < equal) present[next++].remove();
      next++;
    } else if (present[next]?.nodeName === node.nodeName && !isNeededLater(present[next])) patch(present[next++], node);
    else old.insertBefore(node, present[next] ?? null);
  }
  for (const own of present.slice(next)) own.remove();
}

function patch(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (fresh.data.startsWith(old.data)) old.appendData(fresh.data.slice(old.data.length));
    else if (!isSelected(old)) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames())
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (name !== "open") old.setAttribute(name, value);
  patchChildren(old, fresh);
}

let hasSelection = false; // kept, since asking the browser makes it lay out the page
document.addEventListener("selectionchange", () => (hasSelection = !getSelection().isCollapsed));

function isSelected(node) {
  return hasSelection && getSelection().containsNode(node, true);
}

/** Runs `redraw`, which takes nodes out and puts them back, and then restores what the reader was doing. */
export function keepingPlace(redraw) {
  const focused = document.activeElement;
  const { anchorNode, anchorOffset, focusNode, focusOffset, isCollapsed } = getSelection();
  const { scrollX, scrollY } = window;
  redraw();
  if (focused.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
  const fits = (node, offset) => node.isConnected && offset <= (node.length ?? node.childNodes.length);
  if (!isCollapsed && fits(anchorNode, anchorOffset) && fits(focusNode, focusOffset)) {
    getSelection().setBaseAndExtent(anchorNode, anchorOffset, focusNode, focusOffset);
  }
  if (window.scrollY !== scrollY) scrollTo(scrollX, scrollY);
}

/** Calls `action(value, target)` for a click on any element that has `data-<name>`, now or later. */
export function onClick(name, action) {
  document.addEventListener("click", (event) => {
    const target = event.target.closest?.(`[data-${name}]`);
    if (target) action(target.dataset[name], target);
  });
}

export function button(label, attributes) {
  return element("button", { type: "button" }, attributes, label);
}

export function copyButton(label, text) {
  return button(label, { "data-copy": text, class: "copy" });
}

onClick("copy", async (text, target) => {
  const wasCopied = await navigator.clipboard.writeText(text).then(
    () => true,
    () => false,
  );
  target.dataset.done = wasCopied ? "Copied" : "The browser refused";
  setTimeout(() => delete target.dataset.done, 1500);
});

export function notify(message) {
  const notice = document.querySelector("#notice");
  notice.hidden = !message;
  fill(notice, message);
}

let isPressed = false;
const PRESSES = { pointerdown: true, pointerup: false, pointercancel: false, blur: false };
for (const [name, value] of Object.entries(PRESSES)) {
  addEventListener(name, (event) => (isPressed = name === "blur" && event.target !== window ? isPressed : value), true);
}
addEventListener("pointermove", (event) => (isPressed &&= event.buttons > 0), true);

export function pause(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

/** Resolves once no button is held, so that a click or a drag ends on what it began on. */
export async function pointerReleased() {
  while (isPressed) await pause(150);
}

// Fetches this page again each second, and changes only what differs, so that selection, focus and scroll stay.
const main = document.querySelector("main");
const stale = document.getElementById("stale");
const paused = document.getElementById("paused");
// These attributes are the reader's to set.
const READERS = ["open", "hidden"];
let updated = Date.now();
let failure = "";
let selected = new Set();

function textNodes() {
  const [walker, nodes] = [document.createTreeWalker(main, NodeFilter.SHOW_TEXT), []];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  return nodes;
}

// Returns false if selected text had to stay. The elements around that then keep their colours too.
function update(old, fresh, byId) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data && !selected.has(old)) old.data = fresh.data;
    return old.data === fresh.data;
  }
  const spare = [...old.childNodes].filter((child) => !child.id);
  let isCurrent = true;
  const wanted = [...fresh.childNodes].map((child) => {
    const place = child.id ? -1 : spare.findIndex((other) => other.nodeName === child.nodeName);
    // An element with an id is kept wherever it was, so that a card keeps its folds when its incident ends.
    const match = child.id ? byId.get(child.id) : spare.splice(place, place < 0 ? 0 : 1)[0];
    const kept = match ?? child.cloneNode();
    if (!update(kept, child, byId)) isCurrent = false;
    return kept;
  });
  [...old.childNodes].filter((child) => !wanted.includes(child)).forEach((child) => child.remove());
  wanted.forEach((child, place) => {
    if (old.childNodes[place] !== child) old.insertBefore(child, old.childNodes[place] ?? null);
  });
  for (const name of isCurrent ? new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()]) : []) {
    const value = fresh.getAttribute(name);
    if (READERS.includes(name) || value === old.getAttribute(name)) continue;
    value === null ? old.removeAttribute(name) : old.setAttribute(name, value);
  }
  return isCurrent;
}

// A node that is moved loses its selection and focus, so they are put back.
function show(fresh) {
  const selection = getSelection();
  const ends = () => [selection.anchorNode, selection.anchorOffset, selection.focusNode, selection.focusOffset];
  const [before, focused] = [ends(), document.activeElement];
  selected = new Set(selection.isCollapsed ? [] : textNodes().filter((node) => selection.containsNode(node, true)));
  const isCurrent = update(main, fresh, new Map([...main.querySelectorAll("[id]")].map((node) => [node.id, node])));
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
  const hasMoved = ends().some((end, place) => end !== before[place]);
  if (selected.size > 0 && hasMoved && before[0].isConnected && before[2].isConnected) {
    const length = (node) => node.length ?? node.childNodes.length;
    selection.setBaseAndExtent(before[0], Math.min(before[1], length(before[0])), before[2], Math.min(before[3], length(before[2])));
  }
  paused.hidden = isCurrent;
}

function filter() {
  const text = document.getElementById("filter").value.trim().toLowerCase();
  for (const row of document.querySelectorAll("#routes tbody tr")) {
    row.hidden = !row.cells[0].textContent.toLowerCase().includes(text);
  }
}

function showAge() {
  const age = Math.round((Date.now() - updated) / 1000);
  stale.hidden = !failure && age < 4;
  stale.textContent = `These figures are ${age} s old. ${failure || "The server is slow to answer."}`;
  document.body.classList.toggle("old", !stale.hidden);
  if (!stale.hidden) document.title = `No answer for ${age} s`;
}

async function refresh() {
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(5000) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = response.ok && page.getElementById(main.id);
    failure = fresh ? "" : `Another page came in their place, with status ${response.status}.`;
    if (fresh) {
      show(fresh);
      filter();
      [document.title, updated] = [page.title, Date.now()];
    }
  } catch {
    failure = "The server does not answer.";
  }
  showAge();
  setTimeout(refresh, 1000);
}

main.addEventListener("input", filter);
setInterval(showAge, 1000);
setTimeout(refresh, 1000);

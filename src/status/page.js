// Fetches this page again each second, and changes only what differs, so that selection, focus and scroll stay.
const main = document.querySelector("main");
const stale = document.getElementById("stale");
// These attributes are the reader's to set.
const READERS = ["open", "hidden"];
let updated = Date.now();
let failure = "";

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

function update(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data && !isSelected(old)) old.data = fresh.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (READERS.includes(name) || value === old.getAttribute(name)) continue;
    value === null ? old.removeAttribute(name) : old.setAttribute(name, value);
  }
  const spare = new Map();
  const key = (node) => node.id || node.nodeName;
  for (const child of old.childNodes) spare.set(key(child), [...(spare.get(key(child)) ?? []), child]);
  const wanted = [...fresh.childNodes].map((child) => {
    const match = spare.get(key(child))?.shift();
    if (match) update(match, child);
    return match ?? child;
  });
  [...spare.values()].flat().forEach((child) => child.remove());
  wanted.forEach((child, place) => {
    // A node that is moved loses its selection and focus, so the others move around it.
    const stays = () => child.parentNode === old && (isSelected(child) || child.contains(document.activeElement));
    if (old.childNodes[place] === child) return;
    if (stays()) while (old.childNodes[place] !== child) old.childNodes[place].remove();
    else old.insertBefore(child, old.childNodes[place] ?? null);
  });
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
      update(main, fresh);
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

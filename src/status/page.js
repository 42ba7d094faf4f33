// Fetches this page again, and swaps its figures in.
async function refresh() {
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(5000) });
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    const main = fresh.querySelector("main");
    document.querySelector("main").replaceChildren(...main.childNodes);
    document.title = fresh.title;
    document.getElementById("stale").hidden = true;
  } catch {
    document.getElementById("stale").hidden = false;
  }
  setTimeout(refresh, 1000);
}
setTimeout(refresh, 1000);

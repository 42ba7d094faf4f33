// Opens the axum example's status page in headless Chromium, and troubles the server while it watches.
// node browser.mjs CHROMIUM SERVER_URL [FOLDER_FOR_SCREENSHOTS]
import assert from "node:assert/strict";
import axe from "axe-core";
import { chromium } from "playwright-core";

const [executablePath, server, folder] = process.argv.slice(2);
const args = ["--disable-background-networking", "--disable-component-update", "--disable-quic"];
const browser = await chromium.launch({ executablePath, args });
const DESK = { width: 1000, height: 700 };
const page = await browser.newPage({ viewport: DESK });
page.setDefaultTimeout(60_000);
const problems = [];
let loads = 0;
page.on("load", () => loads++);
page.on("pageerror", (error) => problems.push(error.message));
page.on("console", (message) => message.type() === "error" && problems.push(message.text()));
page.on("request", (request) => request.url().startsWith(server) || problems.push(request.url()));

const routes = () => page.locator("#routes tbody tr:visible code").allTextContents();
const updates = async (count) => {
  for (let left = count; left >= 0; left--) await page.waitForResponse(`${server}/status`);
};

// In both themes, on a desk and on a phone, it meets WCAG AA and needs no sideways scrolling.
async function inspect(name) {
  for (const [colorScheme, viewport] of [["light", DESK], ["dark", DESK], ["dark", { width: 360, height: 740 }]]) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize(viewport);
    await page.evaluate(axe.source);
    const { violations } = await page.evaluate(() => axe.run({ runOnly: ["wcag2a", "wcag2aa", "wcag21aa"] }));
    assert.deepEqual(violations.map(({ id, nodes }) => `${id}: ${nodes[0].html}`), []);
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
    if (folder) await page.screenshot({ path: `${folder}/${name}-${colorScheme}-${viewport.width}.png`, fullPage: true });
  }
  await page.setViewportSize(DESK);
  assert.doesNotMatch(await page.innerText("main"), /\b(shed|probe|holding|headroom|usual|threshold)\b/i);
}

await page.goto(`${server}/status`);
assert.equal(await page.textContent("h1"), "No overload is seen");
await Promise.all(["/about", "/"].map((path) => fetch(server + path)));

// A flood comes first, with its start, and the reader keeps a selection, the focus and the scroll meanwhile.
await fetch(`${server}/flood`, { method: "POST" });
await page.dblclick("#routes bdi:text-is('/about')");
const selected = await page.evaluate(() => getSelection().toString());
await page.waitForSelector("h1:text-is('Calls are being refused')");
await page.waitForSelector("#now .sentence:text-matches('^Since [0-9:]+ UTC .*, / got [0-9]+ calls a second, up from')");
assert.deepEqual([await page.evaluate(() => getSelection().toString()), selected], ["about", "about"]);
assert.deepEqual(await page.locator("#routes tr:has(.tag:text-is('refused')) code").allTextContents(), ["/"]);
await page.fill("#filter", "ABO");
await page.setViewportSize({ width: 1000, height: 300 });
await page.evaluate(() => scrollTo(0, 400));
await updates(2);
assert.deepEqual(await page.evaluate(() => [document.activeElement.id, Math.abs(scrollY - 400) < 40]), ["filter", true]);
assert.deepEqual(await routes(), ["/about"]);
await page.fill("#filter", "");
await updates(8);
assert.ok((await page.locator("rect.during").count()) === 3 && (await page.getAttribute("path.refused", "d")).includes("L"));
await inspect("flood");

// Selected text stays, with its colour and a notice. A card keeps its folds and selection when its incident ends.
await page.click("summary:text-is('State this in the settings')");
await page.click("#now summary:has-text('Capacity')");
await page.evaluate(() => getSelection().selectAllChildren(document.querySelector("#now .sentence")));
const sentence = await page.evaluate(() => getSelection().toString());
await page.waitForSelector("#paused:visible");
await page.waitForSelector("h1:text-is('No overload is seen')");
await page.waitForSelector("#earlier .incident");
assert.equal(await page.evaluate(() => getSelection().toString()), sentence);
assert.deepEqual(await page.locator("#earlier details").evaluateAll((all) => all.map(({ open }) => open)), [false, true]);
await page.evaluate(() => getSelection().selectAllChildren(document.querySelector("h1")));
await page.waitForSelector("#paused", { state: "hidden" });

// Afterwards the incident is still the first thing under the headline.
assert.match(await page.textContent("main .sentence"), /^From .* were refused\.$/);
assert.deepEqual(await routes(), ["/", "/about"]);
assert.match(await page.innerText(".advice pre"), /match = "GET \/"[^]*size = [45]\n/);

// Failures and hangs need no overload to show.
const leave = new AbortController();
const failing = setInterval(() => fetch(`${server}/broken`), 100);
await page.waitForSelector("#paused:visible");
assert.deepEqual([await page.textContent("h1"), await page.getAttribute("#headline", "class")], ["No overload is seen", "good"]);
await page.evaluate(() => getSelection().empty());
await page.waitForSelector("h1:text-is('Calls are failing')");
for (let call = 0; call < 50; call++) fetch(`${server}/hang`, { signal: leave.signal }).catch(() => {});
await page.waitForSelector(".problem:has-text('/hang has had no success since')");
assert.deepEqual(await routes(), ["/broken", "/hang", "/", "/about"]);
clearInterval(failing);
await page.waitForSelector("rect.stall", { state: "attached" });
await inspect("after");
leave.abort();
assert.deepEqual([loads, problems], [1, []], "it updates itself, with no error and nothing from elsewhere");

// The last figures stay, with their age, while a proxy answers or nothing does.
await page.route("**/status", (route) => route.fulfill({ status: 502, contentType: "text/html", body: "<main>Bad gateway</main>" }));
await page.waitForSelector("#stale:visible:text-matches('[1-9] s old.*502')");
await page.route("**/status", (route) => route.abort());
await page.waitForSelector("#stale:has-text('does not answer')");
assert.equal((await routes()).length, 4);
await inspect("stale");
await page.unrouteAll();
await page.waitForSelector("#stale", { state: "hidden" });

// The reader can choose what the plots cover, and that stays as the page updates.
await page.click("#spans a:text-is('5 min')");
await page.waitForSelector("#plots h2:text-is('The last 5 min')");
await page.click("#incident-1 a:text-is('Plot it')");
await page.waitForResponse(`${server}/status?incident=1`);
await page.waitForSelector("#plots h2:has-text('The incident of')");
assert.ok(await page.locator("rect.during").evaluateAll((all) => all.some((band) => band.width.baseVal.value > 30)));
await browser.close();

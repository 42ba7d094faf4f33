// Opens the axum example's status page in headless Chromium, and floods the server while it watches.
// node browser.mjs CHROMIUM SERVER_URL [SCREENSHOT]
import assert from "node:assert/strict";
import { chromium } from "playwright-core";

const [executablePath, server, screenshot] = process.argv.slice(2);
const args = ["--disable-background-networking", "--disable-component-update", "--disable-quic"];
const browser = await chromium.launch({ executablePath, args });
const page = await browser.newPage({ viewport: { width: 1000, height: 700 } });
const problems = [];
let loads = 0;
page.on("load", () => loads++);
page.on("pageerror", (error) => problems.push(error.message));
page.on("console", (message) => message.type() === "error" && problems.push(message.text()));
page.on("request", (request) => request.url().startsWith(server) || problems.push(request.url()));

await page.goto(`${server}/status`);
assert.equal(await page.textContent("h1"), "All is well");

await fetch(`${server}/flood`, { method: "POST" });
await page.waitForSelector("h1:has-text('Overloaded')");
await page.waitForSelector(".bottleneck:has-text('later answers')");
await page.waitForSelector("figcaption .refused:text-matches('refused [1-9]')");
assert.deepEqual(await page.locator("#routes tr:has-text('being shed') code").allTextContents(), ["/"]);
assert.equal(await page.locator("#routes code:text-is('/about')").count(), 1);
assert.match(await page.getAttribute("path.threshold", "d"), /^M[\d. ]+L/);
assert.deepEqual([loads, problems], [1, []], "it updates itself, with no error and nothing from elsewhere");
if (screenshot) {
  await page.waitForTimeout(30_000);
  await page.screenshot({ path: screenshot, fullPage: true });
}

await page.context().setOffline(true);
await page.waitForSelector("#stale:visible");
await browser.close();

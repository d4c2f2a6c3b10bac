// The console's main paths, in headless Chromium against `kindred demo --console`.
//
//   npm ci --prefix scripts && node --test scripts/console.test.mjs
//
// KINDRED and CHROMIUM name the programs. With SCREENSHOTS, a picture of each page goes to that folder.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after, before, test } from "node:test";
import { chromium } from "playwright-core";

const { KINDRED = "target/release/kindred", CHROMIUM, SCREENSHOTS } = process.env;
const SCRIPT = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>";
const folder = mkdtempSync(join(tmpdir(), "kindred-"));
const kindred = (words, input) => execFileSync(KINDRED, [...words, "--data", folder], { input, encoding: "utf8" });
const faults = [];
let server, browser, page, address;

before(async () => {
  server = spawn(KINDRED, ["demo", "--console", "127.0.0.1:0", "--data", folder], { stdio: ["ignore", "pipe", "inherit"] });
  for await (const line of createInterface(server.stdout)) {
    if ((address = line.match(/console is at (\S+)/)?.[1])) break;
  }
  const executablePath = CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  browser = await chromium.launch({ executablePath, args: ["--disable-quic"] });
  page = await browser.newPage({ viewport: { width: 1280, height: 760 }, permissions: ["clipboard-read", "clipboard-write"] });
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("request", (request) => request.url().startsWith(address) || request.url().startsWith("data:") || faults.push(request.url()));
});

after(async () => {
  await browser?.close();
  server.kill("SIGKILL");
  rmSync(folder, { recursive: true });
  assert.deepEqual(faults, []);
});

const open = (name, dataset = "demo-marketplace") => page.goto(`${address}#/${dataset}/${name}`);
const sees = (text) => page.getByText(text).first().waitFor();
const press = (name) => page.getByRole("button", { name, exact: true }).first().click();
const fill = (name, value) => page.locator(`[name="${name}"]`).fill(value);
const picture = (name) => SCREENSHOTS && page.screenshot({ path: join(SCREENSHOTS, `${name}.png`), fullPage: true });

test("data health has counts and plots", async () => {
  await open("data");
  await sees("hired (weight 4)");
  assert.ok((await page.locator("svg rect").count()) > 50);
  await picture("data");
});

test("the playground ranks, explains and gives the request", async () => {
  await open("playground");
  await fill("context.work", "photography");
  await fill("context.scope", "medium");
  await fill("context.budget", "high");
  await fill("filter", "hourly_rate < 90");
  await press("Recommend");
  await sees('"filter":"hourly_rate < 90"');
  const context = ["work=photography", "scope=medium", "budget=high"].flatMap((part) => ["--context", part]);
  const expected = JSON.parse(kindred(["recommend", "--dataset", "demo-marketplace", ...context, "--filter", "hourly_rate < 90", "--json"]));
  assert.deepEqual(await page.locator(".result strong").allTextContents(), expected.map((row) => row.item));
  await picture("playground");
  await page.locator(".result").nth(2).click();
  await sees(`Why ${expected[2].item}`);
  await press("Copy");
  await sees("Copied");
  assert.match(await page.evaluate(() => navigator.clipboard.readText()), /^grpcurl -plaintext -d '.*photography.*' \S+ kindred.v1.RecommendationService\/Recommend$/);
  await fill("filter", "colour = 'red'");
  await press("Recommend");
  assert.match(await page.getByRole("alert").textContent(), /colour/);
});

test("a job shows its progress, and its version can be compared and rolled back", async () => {
  await open("jobs");
  await fill("model", "matches");
  await page.locator("[name=algorithm]").selectOption("ranker");
  await press("Train");
  await page.locator("progress").waitFor();
  await picture("jobs");
  await sees("version 2, in");
  await open("models");
  await page.getByLabel("matches@1").check();
  await press("Evaluate side by side");
  await sees("NDCG, with 95% intervals");
  await picture("models");
  await press("Promote");
  await page.locator("tr", { has: page.getByLabel("matches@1"), hasText: "serving" }).waitFor();
});

test("weekends cost more in the price calendar", async () => {
  await open("prices", "demo-rentals");
  await sees(/^Why/);
  const prices = (await page.locator(".night strong").allTextContents()).map(Number);
  assert.ok(prices.length === 42 && Math.max(...prices) > 1.15 * Math.min(...prices), `${prices}`);
  await picture("prices");
});

test("segments come with heat maps", async () => {
  await open("segments");
  await page.locator("[name=count]").waitFor();
  await press("Find");
  await page.waitForFunction(() => document.images.length === 2 && [...document.images].every((image) => image.naturalWidth > 100));
  await picture("segments");
});

test("an experiment has its verdict, and can be stopped", async () => {
  await open("experiments");
  await sees("matched is better than popular");
  await picture("experiments");
  await press("Stop");
  await sees("stopped");
});

test("users' text stays text, in the console and in reports", async () => {
  const [cell, dataset] = [`"${SCRIPT}"`, ["--dataset", "odd"]];
  const rows = Array.from({ length: 400 }, (_, n) => `u${n % 40},${n % 7 ? `i${(n * n) % 23}` : cell},${cell}\n`);
  kindred(["import", "events", "-", ...dataset], `user,item,type\n${rows.join("")}`);
  kindred(["import", "items", "-", ...dataset], `id,title\ni1,${cell}\n`);
  for (const name of ["data", "playground"]) {
    await open(name, "odd");
    await sees(SCRIPT);
  }
  kindred(["evaluate", "--algorithm", "knn", "--against", "als", "--html", join(folder, "report.html"), "--blind-sheet", join(folder, "blind.html"), ...dataset]);
  assert.equal(await page.evaluate(() => window.ran), undefined);
  const report = await browser.newPage();
  for (const name of ["report", "blind"]) {
    await report.goto(`file://${join(folder, `${name}.html`)}`);
    assert.deepEqual(await report.evaluate(() => [window.ran, document.images.length]), [undefined, 0]);
  }
  await report.getByText(SCRIPT.slice(0, 20)).first().waitFor();
});

test("the blind sheet names the models only after counting the votes for each", async () => {
  const [file, dataset] = [join(folder, "sheet.html"), ["--dataset", "tastes"]];
  const rows = Array.from({ length: 2000 }, (_, n) => `u${n % 100},taste${n % 4}-${(n * 7) % 53}\n`);
  kindred(["import", "events", "-", ...dataset], `user,item\n${rows.join("")}`);
  kindred(["evaluate", "--algorithm", "knn", "--against", "random", "--blind-sheet", file, ...dataset]);
  const sheet = await browser.newPage();
  await sheet.goto(`file://${file}`);
  assert.doesNotMatch(await sheet.locator("body").innerText(), /knn|random/);
  // The judge knows only what the page shows: it prefers the list with more of the user's taste.
  const requests = await sheet.locator("fieldset").all();
  const sides = new Set();
  for (const request of requests.slice(0, 10)) {
    const taste = (await request.getByText("Lately").innerText()).match(/taste\d/)[0];
    const [left, right] = (await request.locator("ol").allInnerTexts()).map((list) => list.split(taste).length);
    const vote = left > right ? "Left is better" : "Right is better";
    sides.add(vote);
    await request.getByLabel(vote).check();
  }
  await requests[10].getByLabel("Neither").check();
  await sheet.getByRole("button").click();
  assert.equal(sides.size, 2);
  assert.match(await sheet.locator("output").innerText(), /^knn was preferred 10 times, random 0 times, and neither 1 times.* 0\.2% /);
  if (SCREENSHOTS) await sheet.screenshot({ path: join(SCREENSHOTS, "blind.png") });
});

test("once the server has a key, the console asks for it", async () => {
  const key = kindred(["key", "create", "viewer", "--scope", "read", "--datasets", "demo-rentals"]).trim();
  while ((await page.request.post(`${address}kindred.v1.DataService/GetStats`, { data: {} })).ok());
  await open("data", "demo-rentals");
  await fill("key", key);
  await press("Sign in");
  await sees("Events over time");
  assert.deepEqual(await page.locator("#dataset option").allTextContents(), ["demo-rentals"]);
});

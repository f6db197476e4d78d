// An operator's way through the console. crates/spanfeed/tests/e2e/console.rs starts two nodes, runs this, and
// follows the steps that it prints.

import assert from "node:assert/strict";

import { eventually, openPage } from "./browser.js";

const [url = "", token = "", sinkUri = "", markup = ""] = process.argv.slice(2);
const { browser, page } = await openPage();

/** @type {string[]} */
const faults = [];
page.on("pageerror", (error) => faults.push(String(error)));
page.on("dialog", (dialog) => faults.push(`a script ran: ${dialog.message()}`));
page.on("request", (request) => request.url().startsWith(url) || faults.push(`a request to ${request.url()}`));
page.on("console", (message) => {
  // The browser logs each refusal, and some steps ask for one.
  if (message.type() === "error" && !/status of 40[01]/.test(message.text())) faults.push(message.text());
});

const button = (/** @type {string} */ name) => page.getByRole("button", { name, exact: true });
const link = (/** @type {string} */ name) => page.getByRole("link", { name, exact: true });
const field = (/** @type {string} */ label) => page.getByLabel(label, { exact: true });
const region = (/** @type {string} */ name) => page.getByRole("region", { name, exact: true });
const see = (/** @type {string | RegExp} */ text) => page.getByText(text).first().waitFor();
const figure = (/** @type {string} */ label) => page.locator(`.figures dt:text-is("${label}") + dd`).innerText();
const lag = async () => parseFloat(await figure("Lag"));
const state = (/** @type {string} */ name) => page.locator(".heading .badge", { hasText: name }).waitFor();

/**
 * Presses Tab until the control has the focus, and then Enter.
 * @param {import("playwright-core").Locator} control
 */
async function byKeyboard(control) {
  await control.waitFor();
  for (let presses = 0; !(await control.evaluate((it) => it === document.activeElement)); presses++) {
    assert.ok(presses < 40, `Tab does not reach ${control}`);
    await page.keyboard.press("Tab");
  }
  await page.keyboard.press("Enter");
}

/** Nothing that came as data has become an element, and nothing sticks out of a narrow screen. */
async function assertSound() {
  assert.equal(await page.locator("main script, main img").count(), 0);
  await page.setViewportSize({ width: 360, height: 700 });
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
  await page.setViewportSize({ width: 1200, height: 800 });
}

const steps = {
  async token() {
    await page.goto(url);
    await field("Token").waitFor();
    await assertSound();
    await page.keyboard.type("wrong\n");
    await see("The node does not take this token.");
    await page.keyboard.type(`${token}\n`);
    await see("There is no feed yet.");
    await page.reload();
    await see("There is no feed yet.");
  },

  async nodes() {
    await byKeyboard(link("Nodes"));
    await page.locator("tbody tr").nth(1).waitFor();
    await page.getByRole("cell", { name: "owner" }).waitFor();
    await assertSound();
  },

  async create() {
    await link("Feeds").click();
    await byKeyboard(link("New feed"));
    await field("Id").fill("replica");
    await field("Sink URI").fill("ftp://target");
    await see("The sink scheme (ftp) is not supported.");
    assert.equal(await field("Sink URI").getAttribute("aria-invalid"), "true");
    await field("Mode").selectOption("table");
    for (const [uri = "", label = "", choice = "", sent = ""] of [
      ["pulsar://127.0.0.1:6650/t", "Protocol of rows", "canal-json, plain", "?protocol=canal-json"],
      ["file:///changes", "File format", "Parquet", "?protocol=parquet"],
    ]) {
      await field("Sink URI").fill(uri);
      const validation = page.waitForRequest((request) => Boolean(request.postData()?.includes(`"${uri}${sent}"`)));
      await field(label).selectOption({ label: choice });
      await validation;
    }
    await see("The settings are valid.");
    await field("Mode").selectOption("raw");
    await field("Sink URI").fill(sinkUri);
    await field("Range format").selectOption("hex");
    await field("Start key").fill(markup);
    await see(`start:${markup}`);
    await assertSound();
    await field("Start key").clear();
    await field("Start").selectOption("copy");
    await field("Target ts").fill("2127-02-31 09:30");
    await see("Target ts: expected a ts or a time.");
    await field("Target ts").fill("9000000000000000001");
    await see("The settings are valid.");
    await button("Test the sink").click();
    await see("The sink answers");
    await byKeyboard(button("Create"));
    await state("normal");
    await region("Settings").getByText("9000000000000000001").waitFor();
  },

  async copy() {
    await page.getByRole("progressbar", { name: "Copied" }).waitFor();
    await see("0% copied");
  },

  async run() {
    await see("replica is not behind");
    await page.locator(".track:has(.block)").nth(1).waitFor();
    assert.match(await figure("GC hold"), /^23 h 5\d min$/);
    await eventually(() => figure("Rate"), (rate) => parseFloat(rate) > 0);
    await assertSound();
  },

  async pause() {
    const line = () => region("Lag").locator("polyline").last().getAttribute("points");
    const [before, drawn] = [await lag(), await line()];
    await byKeyboard(button("Pause"));
    await state("stopped");
    await region("Why is it behind?").getByText("because it is paused").waitFor();
    await eventually(lag, (now) => now > before + 3);
    await eventually(line, (now) => now !== drawn);
  },

  async edit() {
    await link("Edit").click();
    await field("Rate limit").fill("fast");
    await see("A rate is changes a second");
    await field("Rate limit").fill("5000");
    await field("Target ts").clear();
    await page.keyboard.press("Enter");
    await region("Settings").getByText("5000/s").waitFor();
    assert.doesNotMatch(await region("Settings").innerText(), /Target ts/);
  },

  async resume() {
    const paused = await lag();
    await byKeyboard(button("Resume"));
    await state("normal");
    await eventually(lag, (now) => now < paused);
    await link("Edit").click();
    await see("only its rate limit can change");
    assert.deepEqual([await field("Sink URI").isDisabled(), await field("Rate limit").isDisabled()], [true, false]);
    await link("Cancel").click();
  },

  async tail() {
    await link("Tail").click();
    const row = page.getByRole("row").filter({ hasText: markup }).first();
    await row.waitFor();
    await button("Stop").click();
    await button("Start").waitFor();
    assert.deepEqual(await row.locator("code").allTextContents(), [markup, "<img src=x onerror=alert(2)>\\xff"]);
    await assertSound();
  },

  async rows() {
    await field("Mode").selectOption("table");
    await field("Keyspace").fill("shop");
    await field("Tables").fill("d.*, !d.other");
    await button("Start").click();
    const row = page.getByRole("row").filter({ hasText: "update" }).first();
    await row.waitFor();
    await button("Stop").click();
    await button("Start").waitFor();
    const [table, values = ""] = await row.locator("code").allTextContents();
    assert.equal(table, "d.t");
    assert.match(values.replace(markup, "markup"), /^id=1, s=markup, n=\d+ \(was \d+\)$/);
    await assertSound();
  },

  async dark() {
    await link("Feeds").click();
    await page.getByRole("row", { name: /replica.*normal/ }).waitFor();
    await assertSound();
    const background = () => page.evaluate(() => String(document.body.computedStyleMap().get("background-color")));
    const red = async () => Number((await background()).match(/\d+/));
    assert.ok((await red()) > 200);
    await page.emulateMedia({ colorScheme: "dark" });
    assert.ok((await red()) < 50);
  },

  async remove() {
    await byKeyboard(link("replica"));
    await byKeyboard(button("Remove"));
    await page.keyboard.press("Escape");
    await page.getByRole("dialog").waitFor({ state: "detached" });
    await state("normal");
    await byKeyboard(button("Remove"));
    await byKeyboard(button("Remove it"));
    await see("There is no feed yet.");
    await button("Forget token").click();
    await field("Token").waitFor();
  },
};

try {
  for (const [name, step] of Object.entries(steps)) {
    await step();
    assert.deepEqual(faults, []);
    console.log(`passed: ${name}`);
  }
} catch (error) {
  console.error(faults, await page.locator("body").innerText());
  throw error;
} finally {
  await browser.close();
}

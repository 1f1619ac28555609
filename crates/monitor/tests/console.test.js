// The console in Chromium, against the real binary. GANNET and CHROMIUM name other programs than the usual ones.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { setTimeout as pause } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";

// From 1,000 to 10,000. A debug build takes minutes to make the most.
const STREAMS = Number(process.env.STREAMS ?? 1000);
// A stream's name has no space, slash or `>`.
const HOSTILE_STREAM = "<img+src=x+onerror=alert(1)'`";
const HOSTILE_CLIENT = "</td><script>alert(1)</script>";

const folder = mkdtempSync(join(tmpdir(), "gannet-console-"));
/** @type {import("node:child_process").ChildProcess} */
let server;
/** @type {import("playwright-core").Browser} */
let browser;
/** @type {import("node:net").Socket} */
let client;
let address = "";

/**
 * @template T
 * @param {() => T} probe
 */
async function until(probe) {
  for (const deadline = Date.now() + 120_000; Date.now() < deadline; await pause(5)) {
    const found = probe();
    if (found) return found;
  }
  throw new Error(`timed out waiting for ${probe}`);
}

let answers = 0;

/** @param {[subject: string, body: unknown][]} requests Each is answered before it returns. */
async function request(requests) {
  const wanted = answers + requests.length;
  for (const [subject, body] of requests) {
    const text = JSON.stringify(body);
    client.write(`PUB ${subject} reply ${Buffer.byteLength(text)}\r\n${text}\r\n`);
  }
  await until(() => answers >= wanted);
}

before(async () => {
  const config = join(folder, "gannet.conf");
  const listeners = 'listen: "127.0.0.1:-1"\nhttp: "127.0.0.1:-1"\nleafnodes { listen: "127.0.0.1:-1" }';
  writeFileSync(config, `${listeners}\nhttp_base_path: /nats\nserver_name: alpha`);
  const binary = process.env.GANNET ?? fileURLToPath(new URL("../../../target/debug/gannet", import.meta.url));
  server = spawn(binary, ["-c", config, "-js", "-sd", folder, "--ports_file_dir", folder], { stdio: "ignore" });
  const ports = await until(() => {
    const name = readdirSync(folder).find((file) => file.endsWith(".ports"));
    return name && JSON.parse(readFileSync(join(folder, name), "utf8") || "null");
  });
  address = `${new URL(ports.monitoring[0]).origin}/nats/console`;
  client = connect(Number(new URL(ports.nats[0]).port), "127.0.0.1");
  let unread = "";
  client.on("data", (bytes) => {
    const lines = (unread + bytes).split("\r\n");
    unread = lines.pop() ?? "";
    answers += lines.filter((line) => line.startsWith("MSG reply ")).length;
    if (lines.includes("PING")) client.write("PONG\r\n");
  });
  client.write(`CONNECT ${JSON.stringify({ name: HOSTILE_CLIENT, verbose: false })}\r\nSUB reply 1\r\n`);

  const name = HOSTILE_STREAM;
  await request([[`$JS.API.STREAM.CREATE.${name}`, { name, subjects: ["full"], max_msgs: 1, discard: "new" }]]);
  await request([["full", "a secret payload"]]);
  for (let first = 1; first < STREAMS; first += 100) {
    const names = Array.from(
      { length: Math.min(100, STREAMS - first) },
      (_, index) => `S${String(first + index).padStart(4, "0")}`,
    );
    await request(names.map((name) => [`$JS.API.STREAM.CREATE.${name}`, { name, storage: "memory" }]));
  }
  const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
});

after(async () => {
  await browser?.close();
  client?.destroy();
  if (server.kill("SIGKILL")) await once(server, "exit");
  rmSync(folder, { recursive: true });
});

/**
 * Opens the console, and fails on any error, dialog, or request to another place.
 * @param {string} view
 * @param {import("playwright-core").BrowserContextOptions} options
 * @param {(page: import("playwright-core").Page) => Promise<void>} body
 */
async function visit(view, options, body) {
  const page = await browser.newPage(options);
  /** @type {string[]} */
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => faults.push(message.text()));
  page.on("dialog", (dialog) => faults.push(dialog.message()));
  page.on("request", (sent) => sent.url().startsWith(address) || faults.push(sent.url()));
  await page.goto(address + view);
  await body(page);
  assert.doesNotMatch(await page.content(), /secret payload/);
  await page.close();
  assert.deepEqual(faults, []);
}

test("findings come first, and names that clients choose stay text", () =>
  visit("/", {}, async (page) => {
    assert.match(await page.locator("#findings h3").innerText(), /^critical stream \$G > <img\+src=x/);
    assert.match(await page.locator("#findings code").nth(1).innerText(), /^nats stream edit '<img.*`' --max-msgs 2$/);
    assert.equal(await page.locator("main img").count(), 0);
    await page.getByRole("link", { name: "Connections" }).click();
    await page.getByRole("cell", { name: HOSTILE_CLIENT }).waitFor();
  }));

test("a leaf node is among the links, under a name that stays text", () =>
  visit("#links", {}, async (page) => {
    const varz = await (await fetch(address.replace("console", "varz"))).json();
    const leaf = connect(varz.leaf.port, "127.0.0.1");
    leaf.write(`CONNECT ${JSON.stringify({ name: HOSTILE_CLIENT, server_id: "EDGE" })}\r\n`);
    const row = page.locator("#rows tr", { hasText: HOSTILE_CLIENT });
    assert.match(await row.innerText().finally(() => leaf.destroy()), /leaf\s+inbound\s+\$G\s+127\.0\.0\.1/);
  }));

test("the charts follow the traffic", () =>
  visit("", {}, async (page) => {
    const traffic = setInterval(() => client.write("PUB nobody 1\r\nx\r\n"), 10);
    const reading = page.locator("figure", { hasText: "Messages a second" }).locator("span.line-0");
    await reading
      .filter({ hasText: /^[1-9]/ })
      .waitFor()
      .finally(() => clearInterval(traffic));
  }));

test("many streams are paged, sorted and filtered by keyboard alone", () =>
  visit("", {}, async (page) => {
    /** @param {string} text */
    const shows = (text) => page.getByRole("status").filter({ hasText: text }).waitFor();
    /** @param {string} keys */
    const press = async (keys) => {
      for (const key of keys.split(" ")) await page.keyboard.press(key);
    };
    await press("Tab Tab Tab Enter");
    await shows(`1–50 of ${STREAMS.toLocaleString("en")}`);
    assert.equal(await page.locator("#rows tr").count(), 50);
    await press("Tab Tab Tab Tab Tab");
    await page.keyboard.type("s09");
    await shows("1–50 of 100");
    await press("Tab Tab Enter");
    await shows("51–100 of 100");
    await press("Tab Tab Enter");
    await page.locator("th[aria-sort=ascending]", { hasText: "Name" }).waitFor();
    await press("Enter");
    await page.locator("#rows tr:first-child", { hasText: "S0999" }).waitFor();
    await page.reload();
    await shows("1–50 of 100");
  }));

test("it follows the colour scheme, and fits a narrow screen", async () => {
  const backgrounds = new Set();
  for (const colorScheme of /** @type {const} */ (["light", "dark"])) {
    await visit(
      colorScheme === "dark" ? "#streams" : "",
      { colorScheme, viewport: { width: 340, height: 700 } },
      async (page) => {
        await page.locator("td:visible").first().waitFor();
        assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 340);
        backgrounds.add(await page.evaluate(() => getComputedStyle(document.body).backgroundColor));
      },
    );
  }
  assert.equal(backgrounds.size, 2);
});

test("it says so when the server has gone", async () => {
  const page = await browser.newPage();
  await page.goto(address);
  await page.locator("#findings h3").waitFor();
  server.kill("SIGKILL");
  assert.match(await page.getByRole("alert").innerText(), /does not answer/);
});

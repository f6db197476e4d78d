// A headless Chromium that can reach nothing but loopback.

import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";

import { chromium } from "playwright-core";

/** Generous, because only a failing test waits it out. */
const DEADLINE_MS = 100_000;

export async function openPage() {
  const places = (process.env.PATH ?? "").split(delimiter).map((folder) => join(folder, "chromium"));
  const executablePath = places.find((place) => existsSync(place));
  if (!executablePath) throw new Error("this test needs chromium on the PATH");
  const args = [
    "--disable-gpu",
    "--disable-quic",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
  ];
  const browser = await chromium.launch({ executablePath, args });
  const page = await browser.newPage({ viewport: { width: 1200, height: 800 }, colorScheme: "light" });
  page.setDefaultTimeout(DEADLINE_MS);
  return { browser, page };
}

/**
 * Reads a value until `holds` is true of it, and returns it.
 * @template T
 * @param {() => Promise<T>} read
 * @param {(value: T) => boolean} holds
 */
export async function eventually(read, holds) {
  const deadline = Date.now() + DEADLINE_MS;
  for (;;) {
    const value = await read();
    if (holds(value)) return value;
    if (Date.now() > deadline) throw new Error(`timed out at ${JSON.stringify(value)}, waiting for ${holds}`);
    await new Promise((resolve) => setTimeout(resolve, 200));
  }
}

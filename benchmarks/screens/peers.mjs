// Counts the pixels that differ for pixelmatch and odiff: node peers.mjs MODULES BEFORE AFTER ...
// For each pair of PNG files it prints a line of JSON, with each tool's counts and seconds.
import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { resolve } from "node:path";

const [modules, ...files] = process.argv.slice(2);
const require = createRequire(resolve(modules, "index.js"));
const { default: pixelmatch } = await import(require.resolve("pixelmatch"));
const { PNG } = require("pngjs");
const odiff = require("odiff-bin/binary.js").findBinary();
const THRESHOLDS = [0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.7];

// Each tool reads a pair, and gives a function from its settings to its count.
const tools = {
  pixelmatch(...pair) {
    const [a, b] = pair.map((file) => PNG.sync.read(readFileSync(file)));
    return (threshold, skipsAntialiasing) =>
      pixelmatch(a.data, b.data, null, a.width, a.height, {
        threshold,
        includeAA: !skipsAntialiasing,
      });
  },
  odiff: (...pair) => (threshold, skipsAntialiasing) => {
    const flags = ["--parsable-stdout", "-t", threshold, ...(skipsAntialiasing ? ["--aa"] : [])];
    const { status, stdout, stderr } = spawnSync(odiff, [...pair, ...flags], { encoding: "utf8" });
    if (status !== 0 && status !== 22) throw new Error(`odiff failed on ${pair}: ${stderr}`);
    return status && parseInt(stdout);
  },
};

while (files.length) {
  const pair = files.splice(0, 2), results = {};
  for (const [name, read] of Object.entries(tools)) {
    const start = performance.now(), count = read(...pair);
    const reading = performance.now() - start;
    results[name] = {};
    for (const threshold of THRESHOLDS) {
      for (const skips of [false, true]) {
        const start = performance.now(), pixels = count(threshold, skips);
        const setting = `threshold ${threshold}, anti-aliasing ${skips ? "ignored" : "counted"}`;
        results[name][setting] = { pixels, seconds: (reading + performance.now() - start) / 1000 };
      }
    }
  }
  console.log(JSON.stringify(results));
}

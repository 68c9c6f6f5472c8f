// Corrections on their way out of the browser and into it: manifests, and what earlier releases stored.

const COLUMNS = ["id", "before", "after", "caption", "type", "regions", "fingerprint"];
const counted = (items, noun) => `${count(items)} ${noun}${items.length === 1 ? "" : "s"}`;

// Shows a message below the buttons until one of its `answers`, {label: action}, is chosen.
function tell(text, answers = { OK() {} }) {
  const notices = document.getElementById("notices");
  const choices = Object.entries(answers).map(([label, action]) => button(label, "", () => (notice.remove(), action())));
  const notice = element("p", "notice", element("span", "", text), ...choices);
  [...notices.children].find((other) => other.textContent === notice.textContent)?.remove();
  notices.append(notice);
}

// A review's caption, type and regions, as a manifest has them.
function cells({ caption, type, regions }) {
  const known = (region) => ({ box: region.box, type: regionType(region, regions, type) || undefined, object: region.object || undefined });
  return [caption, type, type === NO_CHANGE ? "[]" : regions ? JSON.stringify(regions.map(known)) : ""];
}

// An apostrophe keeps a spreadsheet from running a cell as a formula. Reading removes it.
const quoted = (text) => `"${text.replace(/^(?='*[=+\-@\t\r])/, "'").replaceAll('"', '""')}"`;
const unquoted = (cell) => cell.replace(/^"(.*)"$/s, "$1").replaceAll('""', '"').replace(/^'(?='*[=+\-@\t\r])/, "").trim();

function downloadManifest() {
  const rows = captioned.filter(isReviewed).map((pair) => [pair.id, ...pair.paths, ...cells(current(pair)), pair.fingerprint].map(quoted));
  const text = [`\ufeff${COLUMNS}`, ...rows, ""].join("\r\n");
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  Object.assign(element("a"), { href, download: data.manifest }).click();
}

// The rows of a manifest, by heading. A spreadsheet may have saved it with semicolons or tabs.
function parseManifest(text) {
  const header = text.match(/^(?=.*\bbefore\b)(?=.*\bafter\b)(?=.*\bcaption\b).*?([,;\t])/im);
  if (!header) throw new Error("It lacks the columns before, after and caption.");
  const rows = [[]];
  const pattern = new RegExp(`("(?:[^"]|"")*"|[^${header[1]}\r\n]*)(${header[1]}|[\r\n]+|$)`, "g");
  for (const [, cell, end] of text.slice(header.index).matchAll(pattern)) {
    rows.at(-1).push(unquoted(cell));
    if (end !== header[1]) rows.push([]);
  }
  const [headings, ...records] = rows.filter((row) => row.some(Boolean));
  return records.map((row) => Object.fromEntries(headings.map((heading, index) => [heading.toLowerCase(), row[index] ?? ""])));
}

function parseRegions({ regions, after }) {
  const isBox = (box) => box.length === 4 && box.every(Number.isFinite) && box[0] < box[2] && box[1] < box[3];
  try {
    const parsed = JSON.parse(regions || "null");
    if (!parsed || parsed.every(({ box }) => isBox(box))) return parsed;
  } catch {} // It gets the same message as a bad box.
  throw new Error(`The regions of ${after} should look like [{"box": [10, 20, 30, 40]}].`);
}

// Manifests of earlier releases have absolute paths and no fingerprints.
function pairOf(row) {
  if (row.fingerprint) return captioned.find((pair) => pair.fingerprint === row.fingerprint);
  const isNamed = (pair) => [row.before, row.after].every((path, side) => `/${path}`.normalize().endsWith(`/${pair.paths[side]}`.normalize()));
  return captioned.filter(isNamed).sort((a, b) => b.paths[0].length - a.paths[0].length)[0];
}

// Takes in a list of [pair, review], and asks before it replaces a review. It stores `doneKey` at the end.
function takeIn(source, incoming, doneKey) {
  const changes = incoming.map(([pair, { caption, type = "", regions }]) => [
    pair.fingerprint,
    { caption: tidy(caption), type: typeName(type), regions: regions?.map((region) => ({ ...region, type: region.type ?? "" })) ?? null },
  ]);
  const differing = changes.filter(([key, review]) => stored.get(key) && !equal(cells(stored.get(key)), cells(review)));
  const done = doneKey ? [[doneKey, true]] : [];
  commit([...changes.filter(([key]) => !stored.get(key)), ...(differing.length ? [] : done)]);
  if (!differing.length) return;
  tell(`${source} and this browser disagree on ${counted(differing, "pair")}.`, {
    "Replace mine": () => commit([...differing, ...done]),
    "Keep mine": () => write(done),
  });
}

async function loadManifest(file) {
  try {
    const text = await file.text();
    if (text.includes("\ufffd")) throw new Error("Save it as CSV in UTF-8.");
    const rows = parseManifest(text).filter((row) => row.caption || row.type || row.regions);
    const incoming = rows.map((row) => [pairOf(row), { ...row, regions: parseRegions(row) }]);
    const [here, elsewhere] = [incoming.filter(([pair]) => pair), incoming.filter(([pair]) => !pair)];
    const rest = elsewhere.length ? ` Keep the file: it also has ${counted(elsewhere, "pair")} that this page lacks.` : "";
    tell(`${file.name} has ${counted(here, "pair")} of this page.${rest}`);
    takeIn(file.name, here);
  } catch (error) {
    tell(`Cannot load ${file.name}. ${error.message}`);
  }
}

// Earlier releases stored a review under a hash of the whole page and the pair's place in the input.
// That hash changes with the model's answers, and then only the reviewer can tell whose they are.
function carryOver() {
  const pages = new Map();
  for (const [key, text] of withStorage(Object.entries) ?? []) {
    const [version, page, index] = key.split(" ");
    if (version !== "medic-review-1") continue;
    if (!pages.has(page)) pages.set(page, []);
    pages.get(page).push([pairs[index], JSON.parse(text)]);
  }
  for (const [page, reviews] of pages) {
    const [doneKey, refusedKey] = [`carried ${page}`, `refused ${page} ${data.fingerprint}`];
    const incoming = reviews.filter(([pair]) => pair && !pair.error);
    if (stored.get(doneKey) || stored.get(refusedKey) || !incoming.length || reviews.some(([pair]) => !pair)) continue;
    const carry = () => takeIn("An earlier page", incoming, doneKey);
    if (page === data.earlier) {
      carry();
      continue;
    }
    const examples = incoming.slice(0, 2).map(([pair, { caption, type }]) => `“${caption || type}” for ${pair.id || pair.paths[1]}`);
    tell(`This browser holds ${counted(incoming, "correction")} from an earlier page. If it had the same pairs, they say ${examples.join(" and ")}.`, {
      "Carry them over": carry,
      "They are for other pairs": () => put(refusedKey, true),
    });
  }
}

// The corrections that the page was made with are taken in once, so that they can be withdrawn.
function takeInCorrections() {
  const incoming = captioned.filter((pair) => pair.correction).map((pair) => [pair, pair.correction]);
  const doneKey = `started ${data.corrections}`;
  if (incoming.length && !stored.get(doneKey)) takeIn("The page's manifest", incoming, doneKey);
}

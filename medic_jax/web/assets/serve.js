// The page of `medic serve`. The pictures stay in this tab, and are sent with each request.
import { controlFields, controls, drawOn } from "./controls.js";

const answer = document.querySelector("#answer");
const describeButton = document.querySelector("#describe");
const slots = [...document.querySelectorAll(".slot")];
const mostBytes = Number(document.body.dataset.mostBytes);

const files = {}; // By side. A filled slot that has no file shows its half of `example`.
let example = -1;
const requests = new Map(); // The request under way for each slot, and for the answer.

function cancel(element) {
  requests.get(element)?.abort();
  requests.delete(element);
  showBusy(element);
}

function showBusy(element) {
  element.setAttribute("aria-busy", requests.has(element));
  describeButton.disabled = slots.some((slot) => requests.has(slot));
}

// Runs `work` for an element, in place of any earlier work. A cancelled run shows nothing.
async function run(element, work, show, showError) {
  cancel(element);
  const request = new AbortController();
  requests.set(element, request);
  showBusy(element);
  const [outcome] = await Promise.allSettled([work(request.signal)]);
  if (request.signal.aborted) return;
  cancel(element);
  if (outcome.status === "fulfilled") show(outcome.value);
  else showError(outcome.reason.message);
}

function checkSize(subject, bytes) {
  if (bytes <= mostBytes) return;
  const size = Math.ceil(bytes / 1e5) / 10;
  throw new Error(
    `${subject} ${size} MB, over the limit of ${mostBytes / 1e6} MB. ` +
      "Use smaller files, or raise the server's --upload_megabytes.",
  );
}

const failWith = (message) => () => Promise.reject(new Error(message));

async function post(route, fields, signal) {
  const body = new FormData();
  for (const [name, value] of fields) if (value) body.append(name, value);
  const lost = failWith("The server did not answer. Check that it is running, and try again.");
  const headers = { "Medic-Page": "1" }; // See origins.py.
  const response = await fetch(route, { method: "POST", headers, body, signal }).catch(lost);
  if (response.ok) return response.text().catch(lost);
  const { error } = await response.json().catch(() => ({}));
  throw new Error(error ?? `The server failed with status ${response.status}. See its log.`);
}

function clearAnswer() {
  cancel(answer);
  answer.replaceChildren();
}

const errorOf = (slot) => document.getElementById(`${slot.id}-error`);

// A preview has the `src` of a small copy, and the picture's own `size`.
function fill(slot, file, preview) {
  cancel(slot);
  clearAnswer();
  files[slot.id] = file;
  const image = slot.querySelector("img");
  if (preview) image.src = preview.src;
  if (slot.id === "after") drawOn(preview);
  image.hidden = slot.querySelector("button").hidden = !preview;
  errorOf(slot).textContent = "";
}

// The server draws the preview, since browsers cannot show HEIC or TIFF. Until it has accepted the
// file, the slot keeps its old picture, but the old answer goes at once.
function choose(slot, [file, ...others]) {
  async function read(signal) {
    if (!file || others.length) throw new Error("Drop one picture file on each side.");
    checkSize(`${file.name} is`, file.size);
    // A copy in memory can be sent again after the file has been moved or edited.
    const bytes = await file.arrayBuffer().catch(failWith(`${file.name} is not a readable file.`));
    const picture = new File([bytes], file.name);
    return [picture, JSON.parse(await post("preview", [["picture", picture]], signal))];
  }
  function showError(message) {
    const kept = slot.querySelector("img").hidden ? "" : ` The ${slot.id} picture has not been replaced.`;
    errorOf(slot).textContent = message + kept;
    errorOf(slot).scrollIntoView({ block: "nearest" });
  }
  clearAnswer();
  run(slot, read, (chosen) => fill(slot, ...chosen), showError);
}

function describe() {
  if (describeButton.disabled) return; // Enter was pressed while a picture is being read.
  async function ask(signal) {
    const empty = slots.find((slot) => slot.querySelector("img").hidden);
    if (empty) throw new Error(`Add the ${empty.id} picture.`);
    const fields = [...Object.entries(files), ...controlFields()];
    checkSize("Together the pictures are", fields.reduce((sum, [, value]) => sum + (value?.size ?? 0), 0));
    return post(`describe?example=${example}`, fields, signal);
  }
  function show(html) {
    answer.innerHTML = html; // The server's template has escaped all text.
    answer.scrollIntoView({ block: "start" }); // With "nearest", a tall answer may show its end.
  }
  function say(textContent, properties) {
    answer.replaceChildren(Object.assign(document.createElement("p"), { textContent, ...properties }));
    answer.scrollIntoView({ block: "nearest" });
  }
  say("Describing the change…");
  run(answer, ask, show, (message) => say(message, { className: "error", role: "alert" }));
}

for (const slot of slots) {
  slot.querySelector("input").addEventListener("change", ({ target }) => {
    if (target.files.length) choose(slot, target.files);
    target.value = ""; // So that the same file can be chosen again.
  });
  slot.addEventListener("drop", (event) => choose(slot, event.dataTransfer.files));
  slot.querySelector("button").addEventListener("click", () => {
    fill(slot);
    slot.querySelector("input").focus(); // The button has gone.
  });
}
// Otherwise the browser would leave the page to open a dropped file.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());

describeButton.addEventListener("click", describe);
controls.addEventListener("input", clearAnswer);
controls.addEventListener("submit", (event) => {
  event.preventDefault();
  describe();
});
for (const button of document.querySelectorAll("#examples button")) {
  button.addEventListener("click", () => {
    example = button.value;
    [...button.children].forEach(({ src, dataset }, side) => fill(slots[side], undefined, { src, size: JSON.parse(dataset.size) }));
    describe();
  });
}

// The cards, filters and keys of the page of `medic caption --report`. It comes after the other scripts.

const MOST_TEXTS = 10;
const changedText = ({ before, after }) => element("li", "", element("del", "", before), " → ", element("ins", "", after));

function button(label, key, onclick) {
  return Object.assign(element("button", "", key && element("kbd", "", key), label), { type: "button", onclick });
}

let active; // The card that last had the focus. It stays in the list until it is left.
document.addEventListener("focusin", ({ target }) => (active = target.closest("article")));

function focusCard(article) {
  article?.focus({ preventScroll: true });
  redraw();
  article?.scrollIntoView({ block: "nearest" });
}

function focusNext(article) {
  if (!article.nextElementSibling) more.click();
  focusCard(article.nextElementSibling);
}

function badges(pair) {
  const review = current(pair);
  const isAccepted = isModels(pair, review) && equal(shownRegions(pair).map(({ box }) => box), pair.regions.map(({ box }) => box));
  return element(
    "h4",
    "",
    badge(null, pair.changed === null ? "may have changed" : pair.changed ? "changed" : "unchanged"),
    pair.page && badge(null, `page ${pair.page}`),
    ...pair.conditions.map((name) => badge(null, spaced(name))),
    pair.confidence !== null && confidenceBadge(Math.round(100 * pair.confidence)),
    pair.unfamiliar && badge(false, "unlike the model's training images"),
    isReviewed(pair) && badge(true, isAccepted ? "accepted" : "corrected"),
  );
}

// A field that is left by Enter, or cancelled by Escape.
function field(tag, article, properties, { enter, escape }) {
  const input = Object.assign(element(tag), properties);
  input.onkeydown = (event) => {
    if (event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
    event.preventDefault();
    (event.key === "Enter" ? enter : escape)?.();
    article.focus({ preventScroll: true });
  };
  return input;
}

// The sentence is saved at every keystroke. One visit to the field is one step of the history.
function sentenceField(pair, article) {
  let old, step;
  const isLastStep = () => step && step === past.at(-1);
  function oninput() {
    (isLastStep() ? write : commit)([[pair.fingerprint, withCaption(pair, old, input.value)]]);
    step = past.at(-1);
  }
  const onfocus = () => ([old, step] = [current(pair), null]);
  const redraw = () => tidy(input.value) !== current(pair).caption && (input.value = current(pair).caption);
  const properties = { className: "caption", ariaLabel: "Sentence", rows: 2, maxLength: 5000, oninput, onfocus, onblur: redraw, redraw };
  const input = field("textarea", article, properties, { enter: oninput, escape: () => isLastStep() && write(past.pop()) });
  return input;
}

// Half a name is not a type, so it is stored as a draft until the field is left.
function typeField(pair, article) {
  const draftKey = `draft ${pair.fingerprint}`;
  function take() {
    const text = input.value;
    put(draftKey, (input.value = ""));
    return text;
  }
  const oninput = () => put(draftKey, input.value);
  const onblur = () => document.activeElement !== input && setType(pair, take()); // Not when only the window is left.
  const properties = { ariaLabel: "Another type", placeholder: "another type (T)", maxLength: 60, value: stored.get(draftKey) ?? "", oninput, onblur };
  const input = field("input", article, properties, { escape: take });
  return input;
}

function card(pair) {
  const article = Object.assign(element("article", "review"), { tabIndex: 0, keys: {}, pair });
  const heading = element("h3", "id", pair.id || pair.paths.join(" → "));
  if (pair.error) {
    article.append(element("div", "", heading, badge(false, "failed"), element("p", "error", pair.error)));
    return article;
  }
  article.style.setProperty("--aspect", pair.canvas[0] / pair.canvas[1]);
  const [state, warning, choices, regions] = [element("div"), element("p", "error"), element("span", "choices"), element("span", "choices")];
  const [sentence, other, picture, pad] = [sentenceField(pair, article), typeField(pair, article), slider(pair), drawingPad(pair)];
  const tiles = element("div", "tiles", ...sides(pair.images, []));
  picture.append(pad);
  tiles.lastChild.firstChild.append(element("div", "boxes"));
  const keys = Object.assign(article.keys, {
    enter() {
      accept(pair);
      if (isReviewed(pair)) focusNext(article);
      else keys.e();
    },
    e() {
      sentence.value ||= pair.caption;
      sentence.focus();
      sentence.select();
    },
    t: () => other.focus(),
    b: () => blink(picture),
    d: () => (pad.hidden = !(pad.hidden && pair.drawable)),
    escape: () => (pad.hidden = true),
    u: () => reset(pair),
  });
  const onCard = (action) => () => {
    article.focus({ preventScroll: true });
    action();
  };
  const keyButton = (key, label, className = "") => Object.assign(button(label, key, onCard(keys[key.toLowerCase()])), { className });
  const resetButton = keyButton("U", "Reset");

  article.append(
    element(
      "div",
      "verdict",
      tile(pair.aligned ? "Before ↔ after, aligned" : "Before ↔ after. They could not be aligned.", picture),
      pair.drawable && element("div", "buttons", keyButton("D", "Draw a box", "draw"), regions),
    ),
    element(
      "div",
      "verdict",
      element("div", "title", heading, state),
      tiles,
      pair.texts.length && element("ul", "texts", ...pair.texts.slice(0, MOST_TEXTS).map(changedText)),
      sentence,
      element("div", "buttons", choices, other),
      element("div", "buttons", keyButton("Enter", "Accept", "accept"), keyButton("E", "Edit"), keyButton("B", "Blink"), resetButton),
      warning,
    ),
  );

  let drawn;
  article.redraw = () => {
    const { type } = current(pair);
    const now = [stored.get(pair.fingerprint), stored.get(withdrawnKey(pair)), types.size];
    if (equal(drawn, now)) return;
    drawn = now;
    state.replaceChildren(badges(pair));
    warning.textContent = problem(pair) && `Check this pair: ${problem(pair)}.`;
    sentence.redraw();
    sentence.placeholder = type ? `No sentence. It trains on a plain one for “${spaced(type)}”.` : "Write a sentence, or choose a type.";
    resetButton.lastChild.data = !isReviewed(pair) && stored.get(withdrawnKey(pair)) ? "Restore" : "Reset";
    for (const layer of article.querySelectorAll(".boxes")) layer.replaceChildren(...shownRegions(pair).map(({ box }) => outline(pair, box)));
    regions.replaceChildren(...boxControls(pair, onCard));
    choices.replaceChildren(
      ...[...types].map((name, index) => {
        keys[index + 1] = () => setType(pair, name);
        const label = coloured(element("span", "type", spaced(name)), name);
        return Object.assign(button(label, index < 9 && `${index + 1}`, onCard(keys[index + 1])), { ariaPressed: name === type });
      }),
    );
  };
  article.redraw();
  return article;
}

function passes(pair, wanted) {
  const changed = pair.error ? "failed" : { true: "changed", false: "unchanged" }[pair.changed];
  const [low, high] = (wanted.confidence ?? "").split(" ").map(Number);
  const confidence = Math.round(100 * (pair.confidence ?? NaN));
  return (
    (!wanted.changed || changed === wanted.changed) &&
    (!wanted.type || current(pair).type === wanted.type) &&
    (!wanted.confidence || (low <= confidence && confidence < high)) &&
    (!wanted.reviewed || (!pair.error && { yes: isReviewed(pair), no: !isReviewed(pair), flagged: problem(pair) }[wanted.reviewed]))
  );
}

// Failed pairs come last in every order but that of the input.
const by = (compare) => (a, b) => Boolean(a.error) - Boolean(b.error) || (a.error ? 0 : compare(a, b));
const surest = (a, b) => b.confidence - a.confidence;
const byText = (name) => by((a, b) => current(a)[name].localeCompare(current(b)[name]));

collectTypes();
const { setFilters, update } = showGallery({
  card,
  passes,
  texts: (pair) => [pair.id, ...pair.paths, current(pair).caption, pair.error],
  orders: {
    changed: by((a, b) => (b.changed ?? 0.5) - (a.changed ?? 0.5) || surest(a, b)),
    doubtful: by((a, b) => surest(b, a)),
    surest: by(surest),
    type: byText("type"),
    caption: byText("caption"),
  },
});

function redraw() {
  collectTypes();
  const [reviewed, flagged] = [captioned.filter(isReviewed), captioned.filter(problem)];
  document.getElementById("progress").textContent = `${count(reviewed)} reviewed${flagged.length ? `, ${count(flagged)} to check` : ""}`;
  document.getElementById("undo").disabled = !past.length;
  document.getElementById("redo").disabled = !future.length;
  const { options } = form.elements.type;
  for (const name of [...types].slice(options.length - 1)) options.add(new Option(spaced(name), name));
  for (const article of list.children) article.redraw?.();
  update(active?.isConnected ? active.pair : null);
}

function showFirst(filters) {
  setFilters(filters);
  focusCard(list.firstElementChild);
}

// Takes a step through the history, and shows the first pair that it changes.
function travel(from, to) {
  if (!from.length) return;
  const changes = from.pop();
  write(changes, to);
  const pair = captioned.find(({ fingerprint }) => fingerprint === changes[0]?.[0]);
  if (pair) focusCard(update(pair));
}

const actions = {
  start: () => showFirst({ ...Object.fromEntries(new FormData(form)), order: "doubtful", reviewed: "no" }),
  undo: () => travel(past, future),
  redo: () => travel(future, past),
  load: () => document.getElementById("file").click(),
  download() {
    const flagged = captioned.filter(problem);
    if (!captioned.some(isReviewed)) return tell("The manifest lists the reviewed pairs, and there are none yet.");
    if (!flagged.length) return downloadManifest();
    tell("Some reviewed pairs have no type, or a sentence that contradicts it.", {
      "Show them": () => showFirst({ reviewed: "flagged" }),
      "Download anyway": downloadManifest,
      Cancel() {},
    });
  },
};
for (const [id, action] of Object.entries(actions)) document.getElementById(id).onclick = action;
document.getElementById("file").onchange = async ({ target }) => {
  await loadManifest(target.files[0]);
  target.value = ""; // The same file may be chosen again.
};

document.addEventListener("keydown", (event) => {
  const { target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || target.matches("textarea, select, input:not([type=range])")) return;
  if (event.key === "Enter" && (event.repeat || target.matches("button, a, summary"))) return;
  const article = target.closest("article");
  const action = {
    r: actions.start,
    z: actions.undo,
    y: actions.redo,
    j: () => (article ? focusNext(article) : focusCard(list.firstElementChild)),
    k: () => focusCard(article?.previousElementSibling),
    ...article?.keys,
  }[event.key.toLowerCase()];
  if (!action) return;
  event.preventDefault();
  action();
});

// Leaving a field may move the buttons, so it waits until the press on one has become a click.
document.addEventListener("mousedown", (event) => event.target.closest("button") && event.preventDefault());

// Accepting moves the next pair under the pointer, where the rest of a double click must do nothing.
// Not every browser counts taps in `detail`.
const DOUBLE_TAP_MS = matchMedia("(hover: none)").matches ? 350 : 0;
let acceptedAt = null;
function beforeClick(event) {
  if (!event.isTrusted) return;
  if (acceptedAt && (event.detail > 1 || event.timeStamp - acceptedAt < DOUBLE_TAP_MS)) return event.stopPropagation();
  acceptedAt = event.target.closest(".accept") && event.timeStamp;
  if (event.target.closest("button") && document.activeElement.matches("article :is(textarea, input)")) active.focus({ preventScroll: true });
}
document.addEventListener("click", beforeClick, { capture: true });
document.addEventListener("click", (event) => event.isTrusted && redraw()); // The card that was left may no longer pass.

for (const event of ["reviewed", "storage"]) addEventListener(event, redraw);
new IntersectionObserver(([seen]) => seen.isIntersecting && more.click()).observe(more);
takeInCorrections();
carryOver();
redraw();

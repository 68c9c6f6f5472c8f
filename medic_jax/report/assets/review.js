// The cards, filters and keys of the page of `medic caption --report`. It follows gallery.js and
// corrections.js.

const percent = (share) => `${Math.round(100 * share)}%`;
const MOST_TEXTS = 10;
const changedText = ({ before, after }) => element("li", "", element("del", "", before), " → ", element("ins", "", after));

function button(label, key, onclick) {
  return Object.assign(element("button", "", key && element("kbd", "", key), label), { type: "button", onclick });
}

// The two images on top of each other. The before image shows to the left of the slider.
function slider({ images, boxes }) {
  const range = Object.assign(element("input"), { type: "range", ariaLabel: "Slide between before and after" });
  const layers = [image(images[1], ""), image(images[0], ""), ...boxes.map(box), element("i"), range];
  const picture = element("div", "picture slider", ...layers);
  range.oninput = () => picture.style.setProperty("--at", `${range.value}%`);
  range.value = boxes.length ? (boxes[0][0] + boxes[0][2]) / 2 : 50; // Through the main change.
  range.oninput();
  return picture;
}

function blink(article) {
  const range = article.querySelector("[type=range]");
  range.value = range.valueAsNumber === 100 ? 0 : 100;
  range.oninput();
}

function focusCard(article) {
  article?.focus({ preventScroll: true });
  article?.scrollIntoView({ block: "nearest" });
}

function focusNext(article) {
  if (!article.nextElementSibling) more.click();
  focusCard(article.nextElementSibling);
}

function badges(pair) {
  const { caption, type } = current(pair);
  const state = caption === pair.caption && type === pair.type ? "accepted" : "corrected";
  return element(
    "h4",
    "",
    badge(null, pair.changed === null ? "may have changed" : pair.changed ? "changed" : "unchanged"),
    pair.page && badge(null, `page ${pair.page}`),
    ...pair.conditions.map((name) => badge(null, spaced(name))),
    pair.confidence !== null && badge(null, `confidence ${percent(pair.confidence)}`),
    pair.unfamiliar && badge(false, "unlike the model's training images"),
    isReviewed(pair) && badge(true, state),
  );
}

// A field that saves on Enter or when it is left, and cancels on Escape.
function field(tag, article, properties, save) {
  const input = Object.assign(element(tag), properties);
  let initial;
  input.onfocus = () => (initial = input.value);
  input.onblur = () => {
    if (input.value !== initial) save(input.value);
    article.redraw();
  };
  input.onkeydown = (event) => {
    if (event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
    event.preventDefault();
    if (event.key === "Enter") save(input.value);
    initial = input.value;
    article.focus();
  };
  return input;
}

function card(pair) {
  const article = Object.assign(element("article", "review"), { tabIndex: 0, keys: {}, pair });
  const heading = element("h3", "id", pair.id || pair.names.join(" → "));
  if (pair.error) {
    article.append(element("div", "", heading, badge(false, "failed"), element("p", "error", pair.error)));
    return article;
  }
  article.style.setProperty("--aspect", pair.aspect);
  const [state, choices] = [element("div"), element("span", "choices")];
  const sentence = field("textarea", article, { className: "caption", ariaLabel: "Sentence", rows: 2, maxLength: 5000 }, (text) => setCaption(pair, text));
  const other = field("input", article, { ariaLabel: "Another type", placeholder: "another type (T)", maxLength: 60 }, (text) => setType(pair, text));
  const keys = Object.assign(article.keys, {
    enter: () => (accept(pair) ? focusNext(article) : keys.e()),
    e() {
      sentence.value ||= pair.caption;
      sentence.focus();
      sentence.select();
    },
    t: () => other.focus(),
    b: () => blink(article),
    u: () => undo(pair),
  });
  const onCard = (action) => () => {
    article.focus();
    action();
  };

  article.redraw = () => {
    const { caption, type } = current(pair);
    state.replaceChildren(badges(pair));
    sentence.value = caption;
    sentence.placeholder = type ? `No sentence. It trains on a plain one for “${spaced(type)}”.` : "Write a sentence, or choose a type.";
    other.value = "";
    // Buttons are kept, because leaving a field redraws the card in the middle of a click on one.
    [...types].forEach((name, index) => {
      keys[index + 1] = () => setType(pair, name);
      if (index === choices.childElementCount) {
        const label = coloured(element("span", "type", spaced(name)), name);
        choices.append(button(label, index < 9 && `${index + 1}`, onCard(keys[index + 1])));
      }
      choices.children[index].ariaPressed = name === type;
    });
  };
  article.redraw();

  const actions = Object.entries({ Enter: "Accept", E: "Edit", B: "Blink", U: "Undo" });
  article.append(
    tile(pair.aligned ? "Before ↔ after, aligned" : "Before ↔ after. They could not be aligned.", slider(pair)),
    element(
      "div",
      "verdict",
      element("div", "title", heading, state),
      element("div", "tiles", ...sides(pair.images, pair.boxes)),
      pair.texts.length && element("ul", "texts", ...pair.texts.slice(0, MOST_TEXTS).map(changedText)),
      sentence,
      element("div", "buttons", choices, other),
      element("div", "buttons", ...actions.map(([key, label]) => button(label, key, onCard(keys[key.toLowerCase()])))),
    ),
  );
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
    (!wanted.reviewed || (!pair.error && isReviewed(pair) === (wanted.reviewed === "yes")))
  );
}

// Failed pairs come last in every order but that of the input.
const by = (compare) => (a, b) => Boolean(a.error) - Boolean(b.error) || (a.error ? 0 : compare(a, b));
const surest = (a, b) => b.confidence - a.confidence;
const byText = (name) => by((a, b) => current(a)[name].localeCompare(current(b)[name]));

function showProgress() {
  const reviewed = pairs.filter(isReviewed);
  document.getElementById("progress").textContent = `${count(reviewed)} reviewed`;
  document.getElementById("download").disabled = !reviewed.length;
  const { options } = form.elements.type;
  for (const name of [...types].slice(options.length - 1)) options.add(new Option(spaced(name), name));
}

// Shows a change to one pair, or without one, whatever another tab has changed.
function redraw({ detail: changed }) {
  showProgress();
  for (const article of list.children) {
    if (!changed || article.pair === changed) article.redraw?.();
  }
}

showProgress();
const setFilters = showGallery({
  card,
  passes,
  texts: (pair) => [pair.id, ...pair.names, current(pair).caption, pair.error],
  orders: {
    changed: by((a, b) => (b.changed ?? 0.5) - (a.changed ?? 0.5) || surest(a, b)),
    doubtful: by((a, b) => surest(b, a)),
    surest: by(surest),
    type: byText("type"),
    caption: byText("caption"),
  },
});

function startReview() {
  setFilters({ ...Object.fromEntries(new FormData(form)), order: "doubtful", reviewed: "no" });
  focusCard(list.firstElementChild);
}

document.addEventListener("keydown", (event) => {
  const { target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || target.matches("textarea, select, input:not([type=range])")) return;
  if (event.key === "Enter" && (event.repeat || target.matches("button, a"))) return;
  const article = target.closest("article");
  const action = {
    r: startReview,
    j: () => (article ? focusNext(article) : focusCard(list.firstElementChild)),
    k: () => focusCard(article?.previousElementSibling),
    ...article?.keys,
  }[event.key.toLowerCase()];
  if (!action) return;
  event.preventDefault();
  action();
});
for (const event of ["reviewed", "storage"]) addEventListener(event, redraw);
document.getElementById("start").onclick = startReview;
document.getElementById("download").onclick = downloadManifest;
new IntersectionObserver(([seen]) => seen.isIntersecting && more.click()).observe(more);

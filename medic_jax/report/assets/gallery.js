// The list of pairs that every page has. The page's own script follows, and calls `showGallery`.
// Data reaches the page as text nodes and attribute values only, never as markup.

const data = JSON.parse(document.getElementById("data").textContent);
const { colours, pairs } = data;
const form = document.getElementById("filters");
const list = document.getElementById("pairs");
const more = document.getElementById("more");
const PAGE = 8;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

const spaced = (name) => name.replaceAll("_", " ");
const count = (items) => items.length.toLocaleString("en");
const verdict = (right) => (right === null ? "unknown" : right ? "right" : "wrong");
const image = (src, alt) => Object.assign(element("img"), { src, alt });
const tile = (title, picture) => element("figure", "", picture, element("figcaption", "", title));

function coloured(node, type) {
  if (Object.hasOwn(colours, type)) node.style.setProperty("--type", colours[type]);
  return node;
}

function badge(right, text) {
  const mark = { right: "✓ ", wrong: "✗ ", unknown: "" }[verdict(right)];
  return element("span", `badge ${verdict(right)}`, mark + text);
}

const confidenceBadge = (percent) =>
  percent < 50 ? element("span", "badge wrong", `⚠ confidence ${percent}%`) : badge(null, `confidence ${percent}%`);

function box([left, top, right, bottom]) {
  const outline = element("div", "box");
  outline.style.inset = `${top}% ${100 - right}% ${100 - bottom}% ${left}%`;
  return outline;
}

// A tile for the before image, and one for the after image with its boxes.
function sides(images, boxes) {
  return images.map((source, side) => {
    const title = side ? "After" : "Before";
    return tile(title, element("div", "picture", image(source, title), ...(side ? boxes.map(box) : [])));
  });
}

// A pattern for each word of a search. It starts where a word does, so "red" is not in "appeared".
function wordPatterns(search) {
  const escaped = (search.match(/\S+/g) ?? []).map((word) => word.replace(/\W/g, "\\$&"));
  return escaped.map((word) => new RegExp(word.replace(/^(?=[a-z])/i, "(?<![a-z])"), "i"));
}

// Lists a `card` for each pair that `passes` the form's filters and has the search's words among its
// `texts`. Returns `setFilters`, which resets the form to the given values, and `update`.
function showGallery({ card, passes, texts, orders }) {
  let matches, applied;

  function showMore() {
    list.append(...matches.slice(list.childElementCount, list.childElementCount + PAGE).map(card));
    more.hidden = list.childElementCount === matches.length;
  }

  function findMatches() {
    const wanted = Object.fromEntries(new FormData(form));
    const words = wordPatterns(wanted.search);
    matches = pairs.filter((pair) => passes(pair, wanted) && words.every((word) => word.test(texts(pair).join(" "))));
    if (wanted.order) matches.sort(orders[wanted.order]);
    document.getElementById("matches").textContent = `${count(matches)} of ${count(pairs)} pairs`;
  }

  function refresh() {
    const wanted = JSON.stringify([...new FormData(form)]);
    if (applied === wanted) return;
    applied = wanted;
    findMatches();
    list.replaceChildren();
    showMore();
  }

  // Lists the pairs again after they have changed, and returns the card of the pair `kept`. That pair
  // is listed even if it no longer passes, and does not move on the screen.
  function update(kept) {
    const old = [...list.children];
    const cards = new Map(old.map((node, index) => [matches[index], node]));
    const anchor = cards.get(kept);
    findMatches();
    if (kept && !matches.slice(0, old.length).includes(kept)) {
      matches = matches.filter((pair) => pair !== kept).toSpliced(Math.max(old.indexOf(anchor), 0), 0, kept);
    }
    const shown = matches.slice(0, Math.max(old.length, PAGE)).map((pair) => cards.get(pair) ?? card(pair));
    if (shown.length !== old.length || shown.some((node, index) => node !== old[index])) arrange(shown, anchor);
    more.hidden = shown.length === matches.length;
    return shown[matches.indexOf(kept)];
  }

  // The anchor is never taken out of the page, since it would lose the focus.
  function arrange(cards, anchor) {
    if (!anchor) return list.replaceChildren(...cards);
    const { top } = anchor.getBoundingClientRect();
    for (const node of [...list.children]) if (!cards.includes(node)) node.remove();
    anchor.before(...cards.slice(0, cards.indexOf(anchor)));
    anchor.after(...cards.slice(cards.indexOf(anchor) + 1));
    scrollBy(0, anchor.getBoundingClientRect().top - top);
  }

  function setFilters(values) {
    form.reset();
    for (const [name, value] of Object.entries(values)) {
      if (value) form.elements[name].value = value;
    }
    applied = null;
    refresh();
  }

  form.addEventListener("input", refresh);
  form.addEventListener("submit", (event) => event.preventDefault());
  more.addEventListener("click", showMore);
  // After Back, the browser restores the form's values, and sends it no input event.
  for (const event of ["pageshow", "popstate"]) addEventListener(event, () => setTimeout(refresh));
  for (const link of document.querySelectorAll("[data-router], [data-changed]")) {
    link.addEventListener("click", () => setFilters(link.dataset));
  }
  refresh();
  return { setFilters, update };
}

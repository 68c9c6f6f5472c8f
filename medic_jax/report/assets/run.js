// The cards and filters of a run's report and of a comparison. It follows gallery.js.

const { runs } = data;
const OPEN_REFERENCES = 3;
const compared = runs.length > 1;

const joined = (names) => names.map(spaced).join(" + ");
const sum = (values) => values.reduce((total, value) => total + value, 0);

function heatMap({ width, levels }) {
  const bytes = atob(levels);
  const pixels = new ImageData(width, bytes.length / width);
  for (let cell = 0; cell < bytes.length; cell++) {
    const heat = bytes.charCodeAt(cell) / 255;
    pixels.data.set([255, 70 + 160 * heat ** 2, 50 * heat, 200 * heat ** 0.8], 4 * cell);
  }
  const canvas = Object.assign(element("canvas"), { width, height: pixels.height });
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  return canvas;
}

function heatTile(title, sources, map) {
  return tile(title, element("div", "picture heat", ...sources.map((src) => image(src, "")), heatMap(map)));
}

// A button for each word. Pointing at one, or focusing it, shows its map in the decoder's tile.
function wordButtons(words, decoder, figure, title) {
  const show = (levels) => figure.querySelector("canvas").replaceWith(heatMap({ ...decoder, levels }));
  const buttons = words.map(([word, levels]) => {
    const button = element("button", "", word);
    button.onmouseenter = button.onfocus = button.onclick = () => show(levels);
    button.onmouseleave = button.onblur = () => show(decoder.levels);
    return button;
  });
  return buttons.length && element("div", "words", title, ...buttons);
}

function tiles({ images, maps, words, boxes }) {
  const rows = [];
  const shown = sides(images, compared ? [] : boxes);
  maps.forEach(({ before, after, decoder }, run) => {
    if (!compared) shown.push(heatTile("Evidence before", images.slice(0, 1), before), heatTile("Evidence after", images.slice(1), after));
    if (!decoder) return;
    shown.push(heatTile(compared ? `Decoder of ${runs[run].title}` : "Decoder", images, decoder));
    rows.push(wordButtons(words[run], decoder, shown.at(-1), compared ? `Attention of ${runs[run].title} at` : "Attention at"));
  });
  return element("div", "", element("div", "tiles", ...shown), ...rows);
}

function bars(pair, answer) {
  const rows = runs[0].types.map((type, index) => {
    const fill = element("i");
    fill.style.width = `${answer.percents[index]}%`;
    const row = element(
      "li",
      pair.types.includes(type) ? "true" : "",
      element("span", "", spaced(type)),
      element("span", "track", fill),
      element("span", "", `${answer.percents[index]}%`),
    );
    return coloured(row, type);
  });
  return element("ul", "bars", ...rows);
}

const route = (answer, verb) => badge(answer.routed_right, `${verb} ${joined(answer.routed)}`);

function caption(answer, title) {
  const stated = answer.stated.length ? `states ${joined(answer.stated)}` : "states no type";
  const heading = element(
    "h4",
    "",
    title,
    answer.right !== null && badge(answer.right, stated),
    "true" in answer && badge(answer.true, answer.true ? "sentence right" : "sentence wrong"),
    "confidence" in answer && confidenceBadge(answer.confidence),
    compared && answer.routed && route(answer, "routed to"),
    badge(null, `CIDEr ${answer.cider.toFixed(1)}`),
  );
  return element("div", "", heading, element("p", "caption", answer.caption || element("i", "", "(empty)")));
}

function router(pair, answer) {
  return element("div", "", element("h4", "", "Router", route(answer, "chose")), bars(pair, answer));
}

function references(pair) {
  const listed = (texts) => element("ul", "", ...texts.map((text) => element("li", "", text)));
  const rest = pair.references.slice(OPEN_REFERENCES);
  return element(
    "div",
    "references",
    element("h4", "", "References"),
    listed(pair.references.slice(0, OPEN_REFERENCES)),
    rest.length && element("details", "", element("summary", "", `${rest.length} more`), listed(rest)),
    pair.omitted && element("i", "", `and ${pair.omitted} more`),
  );
}

function card(pair) {
  const types = pair.types.map((name) => coloured(element("span", "type", spaced(name)), name));
  if (!types.length) types.push(element("span", "type unknown", "unknown type"));
  const [first] = pair.answers;
  const columns = compared
    ? pair.answers.map((answer, run) => caption(answer, runs[run].title))
    : [element("div", "", caption(first, "Caption"), references(pair)), first.routed && router(pair, first)];
  return element(
    "article",
    "",
    element("h3", "", element("span", "types", ...types), element("span", "id", pair.id)),
    pair.pictures && tiles(pair.pictures),
    element("div", "answers", ...columns),
    compared && references(pair),
  );
}

function passes(pair, wanted) {
  return (
    (!wanted.type || pair.types.includes(wanted.type)) &&
    (!wanted.caption || pair.answers.map((answer) => verdict(answer.right)).join(" ") === wanted.caption) &&
    (!wanted.router || verdict(pair.answers[0].routed_right) === wanted.router) &&
    (!wanted.pictured || pair.pictures)
  );
}

const mistakes = (pair) => pair.answers.filter((answer) => answer.right === false).length;
const cider = (pair) => sum(pair.answers.map((answer) => answer.cider));
const gap = ({ answers }) => Math.abs(answers[0].cider - answers[1].cider);
const worst = (a, b) => mistakes(b) - mistakes(a) || cider(a) - cider(b);
const ORDERS = { worst, best: (a, b) => worst(b, a), gap: (a, b) => gap(b) - gap(a) };

showGallery({
  card,
  passes,
  orders: ORDERS,
  texts: (pair) => [pair.id, ...pair.answers.map((answer) => answer.caption)],
});

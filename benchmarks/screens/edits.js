// Changes a page. An edit returns its box and any changed words, or nothing if it finds no place.
(() => {
  const between = (low, high) => low + Math.floor(Math.random() * (high - low + 1));
  const pick = (items) => items[between(0, items.length - 1)];
  const shuffle = (items) =>
    items.map((x) => [Math.random(), x]).sort((a, b) => a[0] - b[0]).map((x) => x[1]);
  const style = (element, pseudo) => getComputedStyle(element, pseudo);
  const set = (element, name, value) => element.style.setProperty(name, value, "important");
  const channels = (colour) => colour.match(/[\d.]+/g).map(Number);
  const union = (a, b) => a.map((edge, i) => (i < 2 ? Math.min : Math.max)(edge, b[i]));

  const inShot = () => layout.elements().filter((x) => layout.isInShot(layout.box(x)));
  const choose = (suits) => shuffle(inShot()).find((x) => suits(x) && layout.isClear(x));
  const hasText = (x) => layout.words(x).length > 0 && !/icon|awesome/i.test(style(x).fontFamily);
  const isPicture = (x) => x.matches("img, svg, i:empty");
  const isPart = (x) => {
    const [x0, y0, x1, y1] = layout.box(x);
    const isSmall = (x1 - x0) * (y1 - y0) < (innerWidth * innerHeight) / 4;
    return isSmall && (hasText(x) || isPicture(x) || x.matches("i, li, tr, input, .btn, .card"));
  };
  const vocabulary = () => document.body.innerText.match(/\b[a-z]{3,9}\b/gi) ?? ["other"];
  const pseudoText = (x, side) => style(x, side).content.replace(/^(none|normal|"\s*")$/, "");

  function textBox(element) {
    return layout.words(element).map((x) => layout.box(x.range)).reduce(union);
  }

  function shift(element, x, y) {
    if (style(element).display !== "inline") return set(element, "translate", `${x}px ${y}px`);
    Object.assign(element.style, { position: "relative", left: `${x}px`, top: `${y}px` });
  }

  // Whether a reader sees this word whole, as ordinary letters, and apart from its neighbours.
  function isLegible({ element, range }) {
    const box = layout.box(range);
    if (!hasText(element) || style(element).fontVariantCaps !== "normal") return false;
    if (range.getClientRects().length !== 1 || !layout.isClear(element, box)) return false;
    for (let x = element; x; x = x.parentElement) {
      if (style(x).textOverflow === "ellipsis" && x.scrollWidth > x.clientWidth) return false;
    }
    if (pseudoText(element, "::before") || pseudoText(element, "::after")) return false;
    const middle = (box[1] + box[3]) / 2;
    const touches = (x) =>
      x.top < middle && middle < x.bottom && x.left < box[2] + 2 && box[0] - 2 < x.right;
    const rectangles = inShot().flatMap(layout.words).flatMap((x) => [...x.range.getClientRects()]);
    return rectangles.filter(touches).length === 1;
  }

  function displayed(text, element) {
    const transform = style(element).textTransform;
    if (transform === "uppercase") return text.toUpperCase();
    if (transform === "lowercase") return text.toLowerCase();
    if (transform !== "capitalize") return text;
    return text.replace(/(?<![\w'’.])[a-z]/g, (x) => x.toUpperCase());
  }

  // Makes an edit that rewrites one match of the pattern in one word.
  const rewrite = (pattern, replace) => () => {
    const words = shuffle(inShot()).flatMap((x) => shuffle(layout.words(x)));
    const word = words.find((x) => x.text.match(pattern) && isLegible(x));
    if (!word) return;
    const { element, node, index, text, range } = word, oldBox = layout.box(range);
    const { 0: part, index: at } = pick([...text.matchAll(pattern)]);
    const edited = text.slice(0, at) + replace(part) + text.slice(at + part.length);
    node.replaceData(index, text.length, edited);
    range.setStart(node, index);
    range.setEnd(node, index + edited.length);
    const box = layout.box(range);
    const [before, after] = [text, edited].map((x) => displayed(x, element));
    if (before === after || Math.abs(box[1] - oldBox[1]) > 4 || !isLegible(word)) return;
    return { box, words: { before, after } };
  };
  const otherDigit = (digit) => String((Number(digit) + between(1, 9)) % 10);
  const inCaseOf = (model, text) =>
    text.toLowerCase().replace(/[A-Z]{2}/.test(model) ? /.+/ : /^./, (x) =>
      /^[A-Z]/.test(model) ? x.toUpperCase() : x,
    );

  // Makes an edit of one element. `change` returns the box, or nothing if it cannot be made.
  const alter = (suits, change) => () => {
    const element = choose(suits), box = element && change(element, layout.box(element));
    return box && { box, words: null };
  };

  // The colour behind an element. An image or a gradient counts as middle grey.
  function backdrop(element) {
    for (let x = element; x; x = x.parentElement) {
      if (style(x).backgroundImage !== "none") return [128, 128, 128];
      const [red, green, blue, alpha = 1] = channels(style(x).backgroundColor);
      if (alpha > 0.5) return [red, green, blue];
    }
    return [255, 255, 255];
  }

  function otherColour(...avoided) {
    const colours = [[220, 53, 69], [25, 135, 84], [13, 110, 253], [253, 126, 20], [111, 66, 193]];
    const isFar = (a) => avoided.every((b) => a.some((x, i) => Math.abs(x - b[i]) > 80));
    return `rgb(${pick(colours.filter(isFar))})`;
  }

  const edits = {
    digit: rewrite(/\d/g, otherDigit),
    number: rewrite(/\d[\d,.]*\d/g, (x) => x.replace(/\d/g, otherDigit)),
    letter: rewrite(/[a-z]/gi, (x) => inCaseOf(x, String.fromCharCode(between(97, 122)))),
    word: rewrite(/^[a-z]{3,}(?=[.,:]?$)/gi, (x) => inCaseOf(x, pick(vocabulary()))),
    text_colour: alter(hasText, (x) => {
      set(x, "color", otherColour(channels(style(x).color), backdrop(x)));
      return textBox(x);
    }),
    bold: alter(
      (x) => hasText(x) && style(x).fontWeight <= 400,
      (x) => (set(x, "font-weight", "700"), textBox(x)),
    ),
    background: alter(
      (x) => isPart(x) && (channels(style(x).backgroundColor)[3] ?? 1) > 0.5,
      (x, box) => (set(x, "background", otherColour(backdrop(x))), box),
    ),
    light_grey: alter(
      (x) => isPart(x) && x.offsetHeight >= 24 && Math.min(...backdrop(x)) === 255,
      (x, box) => (set(x, "background-color", "#eee"), box),
    ),
    hidden: alter(isPart, (x, box) => (set(x, "opacity", "0"), box)),
    removed: alter(isPart, (x, box) => (x.remove(), box)),
    moved: alter(isPart, (x, box) => {
      const distance = between(8, 40) * pick([-1, 1]);
      shift(x, ...pick([[distance, 0], [0, distance]]));
      const moved = layout.box(x), gone = Math.hypot(moved[0] - box[0], moved[1] - box[1]);
      return Math.abs(gone - Math.abs(distance)) < 1 && layout.isClear(x) && moved;
    }),
    inserted: alter(
      (x) => x.matches("tbody > tr, li") && x.offsetHeight < 150 && x.innerText.trim(),
      (x) => {
        const row = x.cloneNode(true), words = vocabulary();
        x.after(row);
        const texts = document.createTreeWalker(row, NodeFilter.SHOW_TEXT);
        for (let node; (node = texts.nextNode()); ) {
          if (!hasText(node.parentElement)) continue;
          node.data = node.data.replace(/\d/g, otherDigit);
          node.data = node.data.replace(/[a-z]{3,}/gi, (old) => inCaseOf(old, pick(words)));
        }
        return layout.isClear(row) && layout.box(row);
      },
    ),
    swapped: alter(isPicture, (x, box) => {
      const look = (y) => (y.naturalWidth ? y.src : y.innerHTML || pseudoText(y, "::before"));
      const font = (y) => style(y, "::before").fontFamily + style(y, "::before").fontWeight;
      const isLike = (y) => y.tagName === x.tagName && font(y) === font(x);
      const pictures = layout.elements().filter(isPicture);
      const other = pick(pictures.filter((y) => isLike(y) && look(y) && look(y) !== look(x)));
      if (!other || !look(x)) return;
      if (x.matches("img")) {
        for (const side of ["width", "height"]) set(x, side, style(x)[side]);
        x.src = other.src;
      } else if (x.matches("svg")) {
        x.setAttribute("viewBox", other.getAttribute("viewBox"));
        x.innerHTML = other.innerHTML;
      } else {
        x.dataset.swapped = "";
        const rule = `[data-swapped]::before { content: ${look(other)} !important }`;
        document.adoptedStyleSheets[0].insertRule(rule);
      }
      return union(box, layout.box(x));
    }),
    appended() {
      const section = document.createElement("section"), words = vocabulary();
      const phrase = (length) => Array.from({ length }, () => pick(words)).join(" ");
      const oldHeight = layout.height();
      section.innerHTML = `<h2>${phrase(3)}</h2><p>${phrase(between(10, 80))}</p>`;
      section.style.cssText = "padding: 32px; clear: both";
      document.body.append(section);
      const box = layout.box(section);
      const isAtEnd = box[1] > oldHeight - 60 && layout.height() > oldHeight + 40;
      if (isAtEnd && [...section.children].every((x) => layout.isClear(x))) {
        return { box, words: null };
      }
    },
  };

  window.edit = async ([kind, seed]) => {
    seedRandom(seed);
    const home = scrollY, result = edits[kind]();
    await Promise.allSettled([...document.images].map((x) => x.decode()));
    return result && scrollY === home ? result : null;
  };

  // Shifts the whole page, or up to twelve of its elements, by at most one pixel each way.
  window.nudge = ([kind, seed]) => {
    seedRandom(seed);
    const offset = () => shuffle([pick([-1, -0.5, 0.5, 1]), pick([-1, -0.5, 0, 0, 0.5, 1])]);
    if (kind === "nudged_page") {
      const [x, y] = offset(), fixed = inShot().filter((e) => style(e).position === "fixed");
      const page = document.documentElement;
      Object.assign(page.style, { position: "relative", left: `${x}px`, top: `${y}px` });
      return fixed.forEach((e) => fixed.some((f) => f !== e && f.contains(e)) || shift(e, x, y));
    }
    const nudged = [];
    for (let count = between(1, 12); count > 0; count--) {
      const isApart = (x) => !nudged.some((y) => x.contains(y) || y.contains(x));
      const element = choose((x) => isPart(x) && isApart(x));
      if (element) nudged.push(element), shift(element, ...offset());
    }
  };
})();

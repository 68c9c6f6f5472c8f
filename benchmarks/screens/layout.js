// Measures what a screenshot shows. A box is [x0, y0, x1, y1] in CSS pixels of the screenshot.
window.layout = {
  // How far down the screenshot may reach, if it is of the full page.
  fullHeight: 0,

  height() {
    return Math.min(this.fullHeight, document.documentElement.scrollHeight) || innerHeight;
  },

  box(thing) {
    const { left, top, right, bottom } = thing.getBoundingClientRect();
    return [left, top, right, bottom];
  },

  // The part of a box that neither the element's ancestors nor the screenshot's edges cut off.
  clip(box, element) {
    const frames = [[0, 0, innerWidth, this.height()]];
    for (let x = element; x && x !== document.body; x = x.parentElement) {
      if (getComputedStyle(x).overflow !== "visible") frames.push(this.box(x));
    }
    return box.map((edge, i) => (i < 2 ? Math.max : Math.min)(edge, ...frames.map((x) => x[i])));
  },

  isRendered: (x) => x.checkVisibility({ opacityProperty: true, visibilityProperty: true }),

  isInShot([x0, y0, x1, y1]) {
    return x1 > Math.max(x0, 0) && y1 > Math.max(y0, 0) && x0 < innerWidth && y0 < this.height();
  },

  // Whether all of the box is in the screenshot, with nothing on top of the element.
  isClear(element, box = this.box(element)) {
    const [x0, y0, x1, y1] = box;
    if (x1 - x0 < 4 || y1 - y0 < 4 || !this.isRendered(element)) return false;
    if (this.clip(box, element).some((edge, i) => Math.abs(edge - box[i]) > 1)) return false;
    const home = scrollY;
    const hits = [y0 + 0.2 * (y1 - y0), y1 - 0.2 * (y1 - y0)].flatMap((y) => {
      scrollTo(0, y < innerHeight ? home : y - innerHeight / 2);
      const columns = [x0 + Math.min(3, (x1 - x0) / 4), (x0 + x1) / 2, x1 - 2];
      return columns.map((x) => document.elementFromPoint(x, y + home - scrollY));
    });
    scrollTo(0, home);
    return hits.every((hit) => element.contains(hit));
  },

  elements() {
    return [...document.body.querySelectorAll("*")].filter(this.isRendered);
  },

  // The whitespace-delimited words of an element's own text.
  words(element) {
    return [...element.childNodes]
      .filter((node) => node.nodeType === Node.TEXT_NODE)
      .flatMap((node) =>
        [...node.data.matchAll(/\S+/g)].map(({ 0: text, index }) => {
          const range = new Range();
          range.setStart(node, index);
          range.setEnd(node, index + text.length);
          return { element, node, index, text, range };
        }),
      );
  },

  // Where every block and word is, and how much of its width is cut off, by its place in the DOM.
  measure() {
    const blocks = {}, words = {};
    this.elements().forEach((element, i) => {
      const [x0, y0, x1, y1] = this.box(element);
      if (!this.isInShot([x0, y0 - 100, x1, y1 + 100])) return;
      if (getComputedStyle(element).display !== "inline") blocks[i] = [x0, y0, x1, y1];
      const [left, , right] = this.clip([-Infinity, 0, Infinity, 0], element);
      this.words(element).forEach(({ text, range }, j) => {
        const [x0, y0, x1, y1] = this.box(range);
        const hidden = Math.min(x1 - x0, Math.max(left - x0, 0) + Math.max(x1 - right, 0));
        if (y1 > -50 && y0 < this.height() + 50) words[`${i} ${j} ${text}`] = [y0, y1, hidden];
      });
    });
    return { places: { ...blocks, ...words }, labels: [...canvasLabels].sort() };
  },
};

// Runs before a page's own scripts, and makes the page's time and random numbers repeatable.
(() => {
  let now = 0, state = 1, lastId = 0;
  const timers = new Map();
  const start = Date.UTC(2024, 4, 15, 12);
  const realFrame = requestAnimationFrame.bind(window);
  const frame = () => new Promise((done) => realFrame(done));

  Math.random = () => (state = (state * 48271) % 2147483647) / 2147483647;
  window.seedRandom = (seed) => (state = seed);
  window.Date = new Proxy(Date, {
    construct: (Real, values) => new Real(...(values.length ? values : [start + now])),
  });
  Date.now = () => start + now;
  performance.now = () => now;
  window.setTimeout = (run, delay, ...values) => {
    timers.set(++lastId, { due: now + (delay || 0), run: () => run(...values) });
    return lastId;
  };
  window.setInterval = () => ++lastId;
  window.requestAnimationFrame = (run) => setTimeout(() => run(now));
  window.clearTimeout = window.cancelAnimationFrame = (id) => timers.delete(id);
  history.scrollRestoration = "manual";

  // A chart's labels are not in the DOM, so they are noted as they are drawn.
  const { fillText } = CanvasRenderingContext2D.prototype;
  window.canvasLabels = new Set();
  CanvasRenderingContext2D.prototype.fillText = function (text, ...place) {
    canvasLabels.add(`${text} ${Math.abs(this.getTransform().b) > 0.01 ? "turned" : "level"}`);
    fillText.call(this, text, ...place);
  };

  // Lets three seconds of the page's time pass, and waits for its fonts and images.
  window.settle = async () => {
    await document.fonts.ready;
    await frame();
    for (let step = 0; step < 10; step++) {
      now += 300;
      for (const [id, timer] of [...timers]) {
        if (timer.due > now || !timers.delete(id)) continue;
        try { timer.run(); } catch {} // A browser also carries on after a page's own error.
      }
    }
    await Promise.allSettled([...document.images].map((x) => ((x.loading = "eager"), x.decode())));
    await frame();
  };

  // Stops animations, and scrolls to a share of the page's height.
  window.prepare = async ([bodyClass, scroll]) => {
    const sheet = new CSSStyleSheet();
    sheet.replaceSync(`*, ::before, ::after {
      transition: none !important; animation-duration: 0s !important;
      animation-delay: 0s !important; scroll-behavior: auto !important;
      overflow-anchor: none !important; pointer-events: auto !important; }`);
    document.adoptedStyleSheets = [sheet];
    if (bodyClass) document.body.classList.add(bodyClass);
    await settle();
    if (!scroll) return;
    const range = document.documentElement.scrollHeight - innerHeight;
    scrollTo(0, 50 * Math.floor((scroll * range) / 50));
    await settle();
  };
})();

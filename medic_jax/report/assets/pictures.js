// A card's large picture: the slider between the two images, and the boxes to remove and draw.

const MIN_DRAG = 4; // In screen pixels. Anything less is a click.

const outline = (pair, pixels) => box(pixels.map((edge, index) => (100 * edge) / pair.canvas[index % 2]));

// The two images on top of each other. The before image shows to the left of the slider.
function slider(pair) {
  const range = Object.assign(element("input"), { type: "range", ariaLabel: "Slide between before and after" });
  const layer = (name, source) => element("div", `layer ${name.toLowerCase()}`, image(source, ""), element("b", "", name));
  const layers = [layer("After", pair.images[1]), layer("Before", pair.images[0]), element("div", "boxes"), element("i"), range];
  const picture = element("div", "picture slider", ...layers);
  range.oninput = () => {
    picture.style.setProperty("--at", `${range.value}%`);
    picture.dataset.shows = { 0: "after", 100: "before" }[range.value] ?? "both";
  };
  const main = pair.regions[0]?.box;
  range.value = main ? (50 * (main[0] + main[2])) / pair.canvas[0] : 50;
  range.oninput();
  return picture;
}

function blink(picture) {
  const range = picture.querySelector("input");
  range.value = range.valueAsNumber === 100 ? 0 : 100;
  range.oninput();
}

// A layer over the picture, hidden until it is wanted, on which one drag draws a box.
function drawingPad(pair) {
  const pad = Object.assign(element("div", "pad"), { hidden: true });
  let start;

  function dragged(event) {
    const { left, top, width, height } = pad.getBoundingClientRect();
    const pixel = (share, axis) => Math.min(Math.max(Math.round(share * pair.canvas[axis]), 0), pair.size[axis]);
    const xs = [start, event].map(({ clientX }) => pixel((clientX - left) / width, 0));
    const ys = [start, event].map(({ clientY }) => pixel((clientY - top) / height, 1));
    return [Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys)];
  }

  pad.onpointerdown = (event) => {
    if (event.button || !event.isPrimary) return;
    start = event;
    pad.setPointerCapture(event.pointerId);
  };
  pad.onpointermove = (event) => start && event.isPrimary && pad.replaceChildren(outline(pair, dragged(event)));
  pad.onpointerup = (event) => {
    if (!start || !event.isPrimary) return;
    const pixels = dragged(event);
    const distance = Math.hypot(event.clientX - start.clientX, event.clientY - start.clientY);
    pad.onpointercancel();
    if (distance < MIN_DRAG || pixels[0] === pixels[2] || pixels[1] === pixels[3]) return;
    pad.hidden = true;
    setRegions(pair, [...shownRegions(pair), { box: pixels, own: true }]);
  };
  pad.onpointercancel = () => {
    start = null;
    pad.replaceChildren();
  };
  return pad;
}

// For each box, its number, its type and a button that removes it. `onCard` wraps their actions.
function boxControls(pair, onCard) {
  return shownRegions(pair).map((region, index, regions) => {
    const replace = (...others) => setRegions(pair, regions.toSpliced(index, 1, ...others));
    const type = regionType(region, regions, current(pair).type);
    const names = [...new Set(["", ...types, type])].filter((name) => name !== NO_CHANGE);
    const select = element("select", "", ...names.map((name) => new Option(spaced(name) || "no type", name, false, name === type)));
    select.ariaLabel = `Type of box ${index + 1}`;
    select.onchange = onCard(() => replace({ box: region.box, type: select.value, own: true }));
    const remove = Object.assign(button("✕", "", onCard(replace)), { ariaLabel: `Remove box ${index + 1}` });
    return element("span", "region", element("b", "", `${index + 1}`), select, remove);
  });
}

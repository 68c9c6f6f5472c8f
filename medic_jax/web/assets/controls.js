// The sensitivity and the ignored areas. The text field holds the boxes, and the picture shows them.
export const controls = document.querySelector("#controls");
const { boxes, mask, sensitivity } = controls.elements;
const canvas = controls.querySelector("#canvas");
let size = [1, 1]; // Of the after picture, in pixels.

export const controlFields = () => [
  ["sensitivity", sensitivity.value],
  ["ignore", boxes.value],
  ["ignore", mask.files[0]],
];

export function drawOn(preview) {
  canvas.hidden = !preview;
  if (preview) ({ src: canvas.firstChild.src, size } = preview);
  showBoxes();
}

function showBoxes() {
  const listed = boxes.value.split(";").map((text) => text.match(/\d+/g)).filter((edges) => edges?.length === 4);
  const outlines = listed.map((edges) => {
    const [left, top, right, bottom] = edges.map((edge, index) => Math.min((100 * edge) / size[index % 2], 100));
    const outline = document.createElement("span");
    outline.style.inset = `${top}% ${100 - right}% ${100 - bottom}% ${left}%`;
    return outline;
  });
  canvas.lastChild.replaceChildren(...outlines);
  const count = listed.length + mask.files.length;
  controls.querySelector("output").value = count ? `(${count} ignored)` : "";
}

function pixelAt({ clientX, clientY }) {
  const { x, y, width, height } = canvas.getBoundingClientRect();
  const shares = [(clientX - x) / width, (clientY - y) / height];
  return shares.map((share, axis) => Math.round(Math.min(Math.max(share, 0), 1) * size[axis]));
}

const changed = () => controls.dispatchEvent(new Event("input"));

canvas.onpointerdown = (down) => {
  const [start, earlier] = [pixelAt(down), boxes.value.trim()];
  canvas.setPointerCapture(down.pointerId);
  canvas.onpointermove = (move) => {
    const end = pixelAt(move);
    const edges = [Math.min, Math.max].flatMap((pick) => start.map((at, axis) => pick(at, end[axis])));
    const hasArea = start.every((at, axis) => at !== end[axis]);
    boxes.value = [earlier, hasArea && edges.join()].filter(Boolean).join("; ");
    changed();
  };
};
canvas.onpointerup = canvas.onpointercancel = () => (canvas.onpointermove = null);
controls.querySelector("button").onclick = () => {
  boxes.value = mask.value = "";
  changed();
};
controls.addEventListener("input", showBoxes);

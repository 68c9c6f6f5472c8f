"""Draws the README's picture from a finished `make demo`: python docs/images/draw_example.py"""

import argparse
import textwrap
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from medic_jax.datasets.synthetic.pairs import generate
from medic_jax.files import read_json
from medic_jax.training.run_folder import RunFolder

HEIGHT, WIDTH, GAP = 240, 360, 8


def main(run: RunFolder, index: int) -> None:
    data = run.read_settings().data.synthetic
    *_, pair = generate(
        data.seed,
        "test",
        index + 1,
        size=(HEIGHT, WIDTH),
        viewpoint=data.viewpoint,
        objects=data.objects,
    )
    caption = read_json(run.predictions("test"))[index]["caption"]
    page = Image.new("RGB", (2 * WIDTH + GAP, HEIGHT + 60), "white")
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(19)
    for left, name, pixels in ((0, "before", pair.before), (WIDTH + GAP, "after", pair.after)):
        page.paste(Image.fromarray(pixels), (left, 0))
        draw.text((left + 10, 6), name, "white", font)
    lines = textwrap.fill(f'"{caption}"', 78)
    draw.text((page.width / 2, HEIGHT + 30), lines, "black", font, anchor="mm", align="center")
    page.save(Path(__file__).with_name("example.png"), optimize=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", type=Path, default=Path("runs/demo"))
    parser.add_argument("--pair", type=int, default=0, help="which test pair")
    args = parser.parse_args()
    main(RunFolder(args.workdir), args.pair)

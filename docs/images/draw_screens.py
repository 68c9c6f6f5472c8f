"""Makes the README's pair of screenshots: python docs/images/draw_screens.py"""

from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

ORDER = {"Notebook": "12.00", "Desk lamp": "31.30", "Delivery": "4.90"}


def draw_checkout(total: str) -> Image.Image:
    page = Image.new("RGB", (640, 260), "#f4f5f7")
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(22)
    pen.rectangle((0, 0, 640, 52), "#24407a")
    pen.text((24, 14), "Your order", "white", font)
    for row, (name, price) in enumerate({**ORDER, "Total": total}.items()):
        pen.text((24, 74 + 44 * row), name, "#222222", font)
        pen.text((616, 74 + 44 * row), price, "#222222", font, anchor="ra")
    pen.line((24, 197, 616, 197), "#999999")
    return page


for name, total in {"expected": "48.20", "actual": "93.20"}.items():
    draw_checkout(total).save(Path(__file__).with_name(f"{name}.png"), optimize=True)

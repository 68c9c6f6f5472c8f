"""Takes the picture of the review page: python -m docs.images.draw_review

Its pairs are those of draw_example.py.
"""

import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from medic_jax.main import main

HERE = Path(__file__).parent
PAIRS = {
    "launch_pad.jpg": ("monday.jpg", "tuesday.jpg"),
    "table.png": ("before.png", "after.png"),
    "tower.jpg": ("tuesday.jpg", "tuesday.jpg"),
}

with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
    before, after, report = (Path(scratch, x) for x in ("monday", "tuesday", "changes.html"))
    for side, folder in enumerate((before, after)):
        folder.mkdir()
        for name, sources in PAIRS.items():
            shutil.copy(HERE / sources[side], folder / name)
    main(["caption", str(before), str(after), f"--report={report}"])
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1100, "height": 940})
    page.goto(report.as_uri())
    for key in ("j", "Enter", "k"):
        page.keyboard.press(key)
    page.evaluate("scrollTo(0, 0)")
    page.screenshot(path=HERE / "review.jpg", quality=85)

"""Shows a page in Chromium, repeatably and with no network, under a chosen way of drawing text."""

import dataclasses
import io
import os
import re
import shutil
from pathlib import Path

from PIL import Image
from playwright.sync_api import Browser, Page, Playwright

from benchmarks.screens import sources

_FLAGS = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
    "--disable-gpu",
    "--disable-partial-raster",
    "--host-resolver-rules=MAP * ~NOTFOUND",
)
# For each way of drawing text, fontconfig's sub-pixel order and hint style. Full hinting also turns
# sub-pixel positioning off: letters advance by whole pixels, so words drift along their line.
_TEXT = {
    "plain": ("none", "hintslight"),
    "lcd": ("rgb", "hintslight"),
    "no_hinting": ("none", "hintnone"),
    "full_hinting": ("none", "hintfull"),
}
_FONTCONFIG = """<fontconfig>
  <include>/etc/fonts/fonts.conf</include>
  <dir>{}</dir>
  <match>
    <test name="family" compare="contains"><string>Material Icons</string></test>
    <edit name="family" binding="strong"><string>Material Icons</string></edit>
  </match>
  <match target="font">
    <edit name="rgba"><const>{}</const></edit>
    <edit name="hintstyle"><const>{}</const></edit>
  </match>
</fontconfig>"""


@dataclasses.dataclass(frozen=True)
class View:
    """What both pictures of a pair show. Sizes are in CSS pixels."""

    path: Path
    width: int
    height: int
    full_height: int  # The most that a full-page screenshot shows, or 0 for the viewport alone.
    scroll: float
    dark: bool
    dark_class: str


@dataclasses.dataclass(frozen=True)
class Renderer:
    text: str = "plain"
    ratio: float = 1


class Chromium:
    """Keeps one browser for each way of drawing text, and reuses its tabs."""

    def __init__(self, playwright: Playwright, packages: Path) -> None:
        fonts = packages.resolve() / "fonts"
        for package in sources.FONTS:
            sources.fetch(package, fonts)
        self._tabs: dict[tuple[str, Renderer], Page] = {}
        self._browsers: dict[str, Browser] = {}
        for name, (order, hinting) in _TEXT.items():
            (config := fonts / f"{name}.conf").write_text(_FONTCONFIG.format(fonts, order, hinting))
            self._browsers[name] = playwright.chromium.launch(
                executable_path=shutil.which("chromium"),
                args=_FLAGS,
                env={**os.environ, "FONTCONFIG_FILE": str(config)},
            )

    def show(self, side: str, view: View, renderer: Renderer) -> Page:
        """Loads the page afresh. Each side of a pair has its own tab."""
        if (tab := self._tabs.get((side, renderer))) is None:
            tab = self._browsers[renderer.text].new_page(
                device_scale_factor=renderer.ratio, locale="en-US", timezone_id="UTC"
            )
            tab.context.route(re.compile("^(?!file:|data:)"), lambda route: route.abort())
            for name in ("freeze.js", "layout.js", "edits.js"):
                tab.add_init_script(path=Path(__file__).with_name(name))
            self._tabs[side, renderer] = tab
        tab.set_viewport_size({"width": view.width, "height": view.height})
        tab.emulate_media(color_scheme="dark" if view.dark else "light")
        tab.goto(view.path.as_uri())
        tab.evaluate("x => prepare(x)", [view.dark and view.dark_class, view.scroll])
        tab.evaluate("x => layout.fullHeight = x", view.full_height)
        return tab


def screenshot(tab: Page, view: View) -> Image.Image:
    height = tab.evaluate("layout.height()")
    data = tab.screenshot(
        full_page=bool(view.full_height),
        clip={"x": 0, "y": 0, "width": view.width, "height": height},
    )
    return Image.open(io.BytesIO(data)).convert("RGB")

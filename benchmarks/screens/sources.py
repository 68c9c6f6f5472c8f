"""The published packages that hold the pages and the fonts, and how they are fetched."""

import dataclasses
import subprocess
import tempfile
from pathlib import Path


@dataclasses.dataclass(frozen=True)
class Source:
    """A package with pages. One that is named NAME=VERSION is Debian's, and any other is npm's."""

    package: str
    patterns: tuple[str, ...]  # Where the pages are, inside the package.
    weight: int  # How often it is drawn, relative to the others.
    dark_class: str = ""  # The class of the body that selects the package's dark theme.


SOURCES = {
    "development": (
        Source("startbootstrap-sb-admin-2@4.1.4", ("*.html",), 4),
        Source("material-dashboard@3.1.0", ("pages/*.html",), 4, "dark-version"),
        Source("@creative-tim-official/argon-dashboard-free@1.2.0", ("examples/*.html",), 3),
        Source("material-kit@2.0.4", ("index.html", "examples/*.html"), 2),
        Source("startbootstrap-creative@7.0.7", ("dist/*.html",), 1),
        Source("startbootstrap-grayscale@7.0.6", ("dist/*.html",), 1),
        Source("startbootstrap-resume@7.0.6", ("dist/*.html",), 1),
        Source("git-doc=1:2.39.5-0+deb12u3", ("git-doc/git-*.html",), 2),
        Source("python-flask-doc=2.2.2-3", ("python-flask-doc/html/*/*.html",), 2),
    ),
    "test": (
        Source("admin-lte@3.2.0", ("index*.html", "pages/**/*.html"), 6, "dark-mode"),
        Source("tabler-ui@0.0.34", ("dist/*.html",), 4),
        Source("sb-admin-2@3.3.8", ("pages/*.html",), 2),
        Source("soft-ui-design-system@1.0.4", ("index.html", "pages/*.html"), 2),
        Source("startbootstrap-agency@7.0.12", ("dist/*.html",), 1),
        Source("startbootstrap-clean-blog@6.0.9", ("dist/*.html",), 1),
        Source("startbootstrap-landing-page@6.0.6", ("dist/*.html",), 1),
        Source("adminlte@2.4.1", ("index*.html", "pages/**/*.html"), 1),
        Source("sqlite3-doc=3.40.1-2+deb12u2", ("sqlite3/*.html",), 2),
        Source("debian-reference-en=2.100", ("../debian-reference/*.html",), 2),
    ),
}
FONTS = (
    "fonts-lato=2.0-2.1",
    "fonts-liberation2=2.1.5-1",
    "fonts-material-design-icons-iconfont=6.7.0+dfsg-1",
    "fonts-open-sans=1.11-2",
    "fonts-roboto-unhinted=2:0~20170802-3",
)


def fetch(package: str, folder: Path) -> Path:
    """Unpacks a package under `folder`, once, and runs none of its scripts."""
    target = folder / package.translate(str.maketrans("/:=", "___"))
    if not target.exists():
        folder.mkdir(parents=True, exist_ok=True)
        download = ["apt-get", "download"] if "=" in package else ["npm", "pack", "--silent"]
        unpack = ["dpkg-deb", "-x"] if "=" in package else ["tar", "--one-top-level=files", "-xf"]
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            subprocess.run([*download, package], cwd=scratch, check=True)
            (archive,) = Path(scratch).iterdir()
            destination = ["files"] if "=" in package else []
            subprocess.run([*unpack, archive, *destination], cwd=scratch, check=True)
            Path(scratch, "files").rename(target)
    return target


def pages(source: Source, folder: Path) -> dict[str, Path]:
    """Returns the source's pages by their names inside the package."""
    root = fetch(source.package, folder) / ("usr/share/doc" if "=" in source.package else "package")
    found = sorted(path for pattern in source.patterns for path in root.glob(pattern))
    return {str(x.relative_to(root)): x.resolve() for x in found if x.is_file()}

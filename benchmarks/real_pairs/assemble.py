"""Writes the pictures of the held-out pairs, and a copy of their manifest, to a folder.

    python -m benchmarks.real_pairs.assemble CLONES OUTPUT

Each source is read from CLONES/<owner>/<name>, and is cloned there from GitHub only when absent.
"""

import argparse
import io
import json
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NotRequired, TypedDict

import cv2
from PIL import Image

MANIFEST = Path(__file__).with_name("pairs.jsonl")


class Origin(TypedDict):
    """A file of a repository, with a frame counted from 0 and a crop in pixels where needed."""

    path: str
    frame: NotRequired[int]
    crop: NotRequired[list[int]]


def read_file(clones: Path, source: str, commit: str, path: str) -> bytes:
    clone = clones / source
    if not clone.exists():
        address = f"https://github.com/{source}.git"
        subprocess.run(["git", "clone", "--bare", "--filter=blob:none", address, clone], check=True)
    command = ["git", "-C", str(clone), "show", f"{commit}:{path}"]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def video_frame(data: bytes, path: str, frame: int) -> Image.Image:
    """Decodes from the start, because seeking lands on different frames with different decoders."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / Path(path).name
        file.write_bytes(data)
        video = cv2.VideoCapture(str(file))
        reached = all(video.grab() for _ in range(frame + 1))
        decoded, pixels = video.retrieve()
        video.release()
    if not (reached and decoded):
        raise ValueError(f"Frame {frame} of {path} cannot be decoded.")
    return Image.fromarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB))


def write_picture(data: bytes, origin: Origin, target: Path) -> None:
    """Copies a whole file byte for byte, and saves a frame or a crop in the target's format."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if "frame" not in origin and "crop" not in origin:
        target.write_bytes(data)
        return
    if origin["path"].endswith((".avi", ".mp4")):
        picture = video_frame(data, origin["path"], origin["frame"])
    else:
        with Image.open(io.BytesIO(data)) as file:
            file.seek(origin.get("frame", 0))
            picture = file.convert("RGB")
    if "crop" in origin:
        left, top, right, bottom = origin["crop"]
        picture = picture.crop((left, top, right, bottom))
    picture.save(target)


def assemble(clones: Path, output: Path) -> int:
    """Returns the number of pairs written."""
    pairs = [json.loads(line) for line in MANIFEST.read_text(encoding="utf-8").splitlines()]
    for pair in pairs:
        for side in ("before", "after"):
            origin: Origin = pair[f"{side}_from"]
            data = read_file(clones, pair["source"], pair["commit"], origin["path"])
            write_picture(data, origin, output / pair[side])
    shutil.copyfile(MANIFEST, output / MANIFEST.name)
    return len(pairs)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("clones", type=Path, help="The folder of the sources' repositories.")
    parser.add_argument("output", type=Path, help="The folder to write, outside the checkout.")
    options = parser.parse_args(arguments)
    print(f"Wrote {assemble(options.clones, options.output)} pairs to {options.output}.")


if __name__ == "__main__":
    main()

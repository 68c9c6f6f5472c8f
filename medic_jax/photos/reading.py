"""Reads one line of writing, with the PP-OCR recogniser that comes with RapidOCR."""

import functools
import importlib.metadata
import itertools
import os
from typing import Any, NamedTuple

import cv2
import numpy as np

_WEIGHTS = "rapidocr/models/PP-OCRv6_rec_small.onnx"
_HEIGHT, _STRIDE = 48, 8  # The recogniser's input height, and the columns for each of its outputs.
_PADDING = 16  # It would miss a full stop at either end.
_SPACE = 12  # The least width of a space. Beside a narrow character, it is twice that.
_NARROW = "1Iijlrtf.,:;!|'`()[]-"
_LONGEST = 200  # In multiples of the height. A longer line is squeezed to this.


class Letter(NamedTuple):
    """A character, its probability, and its centre as a fraction of the line's width."""

    text: str
    probability: float
    place: float


def read_line(line: np.ndarray) -> list[list[Letter]]:
    """Reads the words in a uint8 RGB picture of one line with a small margin."""
    session, characters = _recognizer()
    width = int(np.clip(_HEIGHT * line.shape[1] / line.shape[0], 16, _LONGEST * _HEIGHT))
    method = cv2.INTER_AREA if line.shape[0] > _HEIGHT else cv2.INTER_CUBIC
    pixels = cv2.resize(line, (width, _HEIGHT), interpolation=method)
    pixels = cv2.normalize(pixels, pixels, 0, 255, cv2.NORM_MINMAX)
    paper = np.median(pixels[[0, -1]], (0, 1)).tolist()
    pixels = cv2.copyMakeBorder(pixels, 0, 0, _PADDING, _PADDING, cv2.BORDER_CONSTANT, value=paper)
    batch = pixels[None, ..., ::-1].transpose(0, 3, 1, 2).astype(np.float32) / 127.5 - 1
    frames = session.run(None, {"x": batch})[0][0]
    best = frames.argmax(1)
    starts = np.flatnonzero(np.diff(best, prepend=-1))
    peaks = np.maximum.reduceat(frames[np.arange(len(best)), best], starts)
    letters = [
        Letter(text, peak, ((start + 0.5) * _STRIDE - _PADDING) / width)
        for start, peak in zip(starts.tolist(), peaks.tolist(), strict=True)
        if (text := characters[best[start]])
    ]
    is_blank = abs(pixels[_HEIGHT // 5 : -_HEIGHT // 5, :, 1] - paper[1]).max(0) < 48
    return _words(letters, is_blank[_PADDING:-_PADDING])


def _words(letters: list[Letter], is_blank: np.ndarray) -> list[list[Letter]]:
    """Splits at spaces, and at the wide gaps in which the recogniser has missed one."""
    ends = [int(np.clip(x.place, 0, 1) * len(is_blank)) for x in letters]
    gaps = [_longest_run(is_blank[a:b]) for a, b in itertools.pairwise(ends)]
    wide = max(_SPACE, 2.2 * np.median(gaps or 0))
    words: list[list[Letter]] = [[]]
    for index, letter in enumerate(letters):
        is_narrow = any(x.text in _NARROW for x in letters[index - 1 : index + 1])
        if letter.text.isspace() or (index and gaps[index - 1] >= wide * (1 + is_narrow)):
            words.append([])
        if not letter.text.isspace():
            words[-1].append(letter)
    return [word for word in words if word]


def _longest_run(flags: np.ndarray) -> int:
    return max((len(list(run)) for flag, run in itertools.groupby(flags) if flag), default=0)


@functools.cache
def _recognizer() -> tuple[Any, list[str]]:
    """The network, and the character of each class. Importing RapidOCR itself takes a second."""
    # ONNX Runtime would otherwise report its use to Microsoft.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.enable_cpu_mem_arena = False  # It would keep the memory of the longest line.
    path = importlib.metadata.distribution("rapidocr").locate_file(_WEIGHTS)
    session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    characters = session.get_modelmeta().custom_metadata_map["character"].splitlines()
    return session, ["", *characters, " "]  # The first is CTC's blank.

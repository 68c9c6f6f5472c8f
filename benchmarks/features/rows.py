"""What is timed. A command runs in the folder that its `inputs` function wrote."""

from typing import NamedTuple


class Row(NamedTuple):
    """One feature, called in one way.

    A command starts with `medic`, or with the name of a function in `scripts.py`. In it, `{n}` is
    the size, `{out}` a path that does not exist yet, and `{own}` the checkout's own folder.

    Attributes:
        inputs: A function in `inputs.py`.
        setup: Untimed commands, which each checkout runs once.
        peer: The other tool's name and command.
        cold: Whether filling the cache is the work, so that each run needs an empty one.
    """

    command: str
    inputs: str
    sizes: tuple[int, ...]
    unit: str = "pairs"
    setup: tuple[str, ...] = ()
    peer: tuple[str, str] | None = None
    cold: bool = False


_CUSTOM = "--config=custom --config.data.source=pairs.csv"
_SCORE = "medic score --predictions=a.json --references=references.json"
_NO_JAVA = "--metrics=BLEU,ROUGE,CIDEr"
_TRAIN = "medic --config=smoke --config.train.steps=10"
_RUN = (f"{_TRAIN} --workdir={{own}}/run{{n}} --config.data.synthetic.test_pairs={{n}}",)
_WIDE = f"{_TRAIN} --workdir={{own}}/wide{{n}} --config.model.width={{n}}"
_TINY = f"{_TRAIN} --workdir={{own}}/tiny"
_REVIEW = "medic caption --pairs=pairs.csv --model={own}/tiny --report="
_PHOTOGRAPHS, _CAPTIONS, _TEST_SPLIT, _MANIFEST = (10, 100), (800, 80_000), (60, 6_000), (50, 5_000)

ROWS = {
    "caption/photographs": Row("medic caption --pairs={photographs}", "nothing", (0,)),
    "caption/screenshots": Row("medic caption --pairs=pairs.csv", "screenshots", (60,)),
    "caption/one_pair": Row("medic caption monday.jpg tuesday.jpg", "example", (1,), "pair"),
    "caption/command": Row("medic caption --pairs=pairs.csv", "collages", _PHOTOGRAPHS),
    "caption/python": Row("caption", "collages", _PHOTOGRAPHS),
    "caption/http": Row("post /caption", "collages", _PHOTOGRAPHS),
    "caption/page": Row("post /describe", "collages", _PHOTOGRAPHS),
    "review/command": Row(_REVIEW + "{out}.html", "collages", (20, 1_000), setup=(_TINY,)),
    "review/page": Row(
        "browse {own}/{n}.html", "collages", (20, 1_000), setup=(_TINY, _REVIEW + "{own}/{n}.html")
    ),
    "prepare/command": Row(f"medic prepare {_CUSTOM}", "collages", _MANIFEST, cold=True),
    "prepare/python": Row("prepare {out}", "download", (200, 20_000), cold=True),
    "score/command": Row(
        f"{_SCORE} {_NO_JAVA} --taxonomy=clevr",
        "captions",
        _CAPTIONS,
        peer=("pycocoevalcap", "coco"),
    ),
    "score/python": Row("score", "captions", _CAPTIONS),
    "score/meteor": Row(
        f"{_SCORE} --metrics=METEOR", "captions", (120, 12_000), peer=("pycocoevalcap", "meteor")
    ),
    "label/command": Row(
        "medic label --captions=references.json --taxonomy=clevr --json", "captions", _CAPTIONS
    ),
    "compare/command": Row(
        f"medic compare a.json b.json --references=references.json {_NO_JAVA} --taxonomy=clevr",
        "captions",
        _CAPTIONS,
    ),
    "report/command": Row(
        "medic report --workdir={own}/run{n}", "nothing", _TEST_SPLIT, setup=_RUN
    ),
    "report/page": Row("browse {own}/run{n}/report.html", "nothing", _TEST_SPLIT, setup=_RUN),
    "extend/command": Row(
        f"medic extend --model=photos {_CUSTOM} --workdir={{out}}", "collages", (20, 200)
    ),
    "export/command": Row(
        "medic export --model={own}/wide{n} --output={out}", "nothing", (16, 512), "wide", (_WIDE,)
    ),
    "plan/command": Row(f"medic plan {_CUSTOM}", "collages", _MANIFEST, cold=True),
    "extraction/python": Row(
        "extract", "collages", (20, 500), peer=("PyTorch", "torch_extract"), cold=True
    ),
    "loader/python": Row(
        "load {n} 10",
        "nothing",
        (256, 2_560),
        setup=("load {n} 0",),
        peer=("PyTorch", "torch_load {n} 10"),
    ),
    "manifest/python": Row(
        "manifest", "long_manifest", (1_000, 100_000), peer=("pandas", "pandas_manifest")
    ),
}

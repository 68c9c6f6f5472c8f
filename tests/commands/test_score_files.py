"""`medic score` joins the files that people have, and never scores a field against itself."""

import json

import pytest

from medic_jax.commands import caption_formats
from medic_jax.datasets.manifest import read_manifest
from tests.support.cli import medic

SAID = ["a shed was built by the pond", "the red van has left the yard", "two trees fell"]
TRUE = [
    ["a shed was built beside the pond", "there is a new shed by the pond"],
    ["the red van has left", "a red van is gone from the yard"],
    ["two trees were cut down", "the trees are gone"],
]
NAMES = ["pond.jpg", "yard.jpg", "gate.jpg"]
PREDICTIONS, REFERENCES = dict(enumerate(SAID, 1)), dict(enumerate(TRUE, 1))


@pytest.fixture
def score(tmp_path):
    """Scores files with these contents. With no references, the one file is on both sides."""

    def score(predictions, *references, flags=(), status=0):
        paths = []
        for number, content in enumerate((predictions, *references)):
            if not hasattr(path := content, "exists"):
                path = tmp_path / f"{number}.txt"
                path.write_text(content if type(content) is str else json.dumps(content), "utf-8")
            paths.append(path)
        sides = [f"--predictions={paths[0]}", *(f"--references={x}" for x in paths[1:] or paths)]
        output = medic(
            "score", "--json", "--metrics=bleu,rouge,cider", *sides, *flags, status=status
        )
        return output.err if status else output.json

    return score


@pytest.fixture
def expected(score):
    scores = score(PREDICTIONS, REFERENCES)["scores"]
    assert 0 < scores["BLEU-4"] < 90
    return pytest.approx(scores)


def rows(**columns):
    return [dict(zip(columns, x, strict=True)) for x in zip(*columns.values(), strict=True)]


def coco(names):
    annotations = [{"image_id": id, "caption": x} for id, xs in REFERENCES.items() for x in xs]
    return {"images": rows(id=REFERENCES, file_name=names), "annotations": annotations}


KARPATHY = {"images": rows(imgid=[2, 1, 0], cocoid=[7, 8, 9], filename=NAMES, sentences=TRUE)}
SHIFTED = ["2.jpg", "3.jpg", "1.jpg"]
FIRST, SECOND = ("\n".join(texts) for texts in zip(*TRUE, strict=True))
FILES = {
    "caption and references": [rows(id=NAMES, caption=SAID, references=TRUE)],
    "a copy of them": [rows(id=NAMES, caption=SAID, references=TRUE)] * 2,
    "with images": [rows(before=NAMES, after=NAMES, caption=SAID, reference=TRUE)],
    "prediction and caption": [rows(id=NAMES, prediction=SAID, caption=TRUE)],
    "both sides and no ids": [rows(prediction=SAID, references=TRUE, seconds=[1, 2, 3])],
    "a table of them": [
        "pred,ref1,ref2\n" + "\n".join(f"{x},{a},{b}" for x, (a, b) in zip(SAID, TRUE, strict=True))
    ],
    "file_name": [rows(image_id=NAMES, caption=SAID), coco([f"val/{x}" for x in NAMES])],
    "file names like other ids": [rows(image_id=SHIFTED, caption=SAID), coco(SHIFTED)],
    "ids like other file names": [PREDICTIONS, coco(SHIFTED)],
    "cocoid": [rows(image_id=[7, 8, 9], caption=SAID), KARPATHY],
    "question_id": [rows(question_id=PREDICTIONS, prompt="???", text=SAID), REFERENCES],
    "lines": ["\r\n".join(SAID) + "\r\n\r\n", FIRST, SECOND + "\n"],
    "lists": [SAID, TRUE],
}


@pytest.mark.parametrize("name", FILES)
def test_every_form_gives_the_same_scores(score, expected, name):
    assert score(*FILES[name])["scores"] == expected


def test_columns_name_either_side(score, expected):
    both = rows(key=NAMES, ours=SAID, gold=TRUE)
    assert "--columns=id=HEADING,caption=HEADING" in score(both, status=2)
    assert score(both, flags=["--columns=prediction=ours,reference=gold"])["scores"] == expected
    assert "itself" in score(both, flags=["--columns=prediction=ours,reference=ours"], status=2)
    flags = ["--columns=id=key,prediction=ours"]
    assert score(both[::-1], dict(zip(NAMES, TRUE, strict=True)), flags=flags)["scores"] == expected


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([rows(id=NAMES, caption=SAID, gold=TRUE)], "compared with itself"),
        ([rows(id=NAMES, caption=SAID, description=SAID)], "compared with itself"),
        (["\n".join(SAID[:2]), FIRST], "has 2 captions and"),
        (["\n".join(SAID), REFERENCES], "has no ids, but"),
        (["1\ta shed\n2\ta van", "2\ta van\n1\ta shed"], "no header row"),
        ([rows(key=NAMES, caption=SAID), rows(key=NAMES, caption=TRUE)[::-1]], "--columns=id="),
        (
            [
                rows(id=[f"test/{x}" for x in NAMES], caption=SAID),
                coco([f"val/{x}" for x in NAMES]),
            ],
            "share no id",
        ),
        (
            [{"a": "x", "b": "y"}, rows(before=["a", "b"], after=["b", "a"], caption="xy")],
            "fit both",
        ),
    ],
)
def test_what_cannot_be_matched_is_refused(score, files, message):
    assert message in score(*files, flags=["--unmatched=skip"], status=2)


@pytest.mark.parametrize("blank", [0, 2])
def test_a_blank_line_keeps_its_place(score, blank):
    said = "".join(f"{texts[0] * (i != blank)}\n" for i, texts in enumerate(TRUE))
    result = score(said, FIRST)
    assert result["ids"] == {"empty": [str(blank + 1)]}
    assert result["scores"]["ROUGE-L"] == pytest.approx(200 / 3)


def test_a_blank_reference_beside_real_ones_is_dropped(score, expected):
    result = score(PREDICTIONS, REFERENCES | {2: [" ", *TRUE[1], None]})
    assert result["scores"] == expected
    assert "1 of 3 pairs have an empty reference beside real ones" in result["warnings"][0]


MANIFESTS = {
    "no ids": lambda i, j: {"before": f"-old/{i} a.png", "after": f"new\\{i}.png"},
    "one before image": lambda i, j: {"before": "base.png", "after": f"{i}/after.png"},
    "ids": lambda i, j: {"id": f"={2 - i}", "before": f"a/{i}.png", "after": f"b/{i}.png"},
    "some ids": lambda i, j: {"id": "x" * i * j, "before": f"a/{i}.png", "after": f"b/{i}.png"},
    "folders": lambda i, j: {"id": NAMES[i]},
}


def captioned(source, form, failed=None):
    """Returns what `medic caption --pairs` writes for a model that says `SAID`."""
    output = [caption_formats.csv_header(["add"])] * (form == "csv")
    for number, entry in enumerate(read_manifest(source, needs_captions=False)):
        record = {"id": entry.id} if entry.id else {}
        record |= {"before": entry.names[0], "after": entry.names[1]}
        said = {"caption": SAID[number // 2], "unfamiliar": True, "change_type": "add"}
        record |= {"error": "Cannot read it: no."} if number // 2 == failed else said
        output.append(caption_formats.format_record(record, form, ["add"], alone=False))
    return "\n".join(output)


@pytest.mark.parametrize("form", caption_formats.FORMATS)
@pytest.mark.parametrize("name", MANIFESTS)
def test_what_caption_writes_is_scored_against_its_manifest(score, expected, tmp_path, name, form):
    listed = [MANIFESTS[name](i, j) | {"caption": TRUE[i][j]} for i in range(3) for j in range(2)]
    (manifest := tmp_path / "captions.json").write_text(json.dumps(listed))
    for side in "AB":
        (tmp_path / side).mkdir()
        for image in NAMES:
            (tmp_path / side / image).touch()
    for source in (manifest, tmp_path):
        assert score(captioned(source, form), source)["scores"] == expected
    assert len(score(captioned(manifest, form, failed=0), manifest)["ids"]["empty"]) == 1


def test_a_file_with_nothing_but_its_captions_may_be_given_twice_with_a_warning(tmp_path):
    (path := tmp_path / "p.csv").write_text("id,caption\n1,a shed was built by the pond\n")
    output = medic("score", f"--predictions={path}", f"--references={path}", "--metrics=BLEU")
    assert "comparing them means nothing" in output.err


@pytest.mark.parametrize("columns", [["filename"], ["before", "after"]])
def test_ids_that_restart_in_each_split_give_way_to_file_names(score, expected, columns):
    def numbered(names, captions):
        return rows(image_id=range(3), caption=captions, **dict.fromkeys(columns, names))

    test, train = numbered(NAMES, TRUE), numbered([f"other_{x}" for x in NAMES], ["a road"] * 3)
    skip = ["--unmatched=skip"]
    for said in (numbered(NAMES, SAID), dict(zip(NAMES, SAID, strict=True))):
        assert score(said, test, train, flags=skip)["scores"] == expected
        assert score(said, train + test, flags=skip)["scores"] == expected
    assert "only the id '0'" in score(dict(enumerate(SAID)), test, train, flags=skip, status=2)


def test_one_id_may_have_several_annotators_but_not_several_splits(score, expected):
    def annotators(**columns):
        return [
            rows(
                id=REFERENCES, caption=[x[i] for x in TRUE], **{k: v[i] for k, v in columns.items()}
            )
            for i in (0, 1)
        ]

    spelled = annotators(file=[NAMES, [f"data\\{x.upper()}" for x in NAMES]])
    for references in (spelled, annotators(name=[["Ann"] * 3, ["Bo"] * 3])):
        assert score(PREDICTIONS, *references)["scores"] == expected
    split = annotators(split=[["train"] * 3, ["test"] * 3])
    assert "The id '1' names different pairs" in score(PREDICTIONS, *split, status=2)


def test_label_tells_them_apart_too(tmp_path):
    (path := tmp_path / "all.csv").write_text("id,file,caption\n0,a.tif,no change\n0,b.tif,a road")
    labels = medic("label", f"--captions={path}", "--taxonomy=levir_cc", "--json").json
    assert labels == {"a.tif": ["no_change"], "b.tif": ["change"]}


def test_spellings_of_a_type_are_scored_together(score, tmp_path):
    (types := tmp_path / "types.csv").write_text("id,type\n1,built\n2,Built.\n3,left")
    assert list(score(PREDICTIONS, REFERENCES, flags=[f"--types={types}"])["per_type"]) == [
        "built",
        "left",
    ]

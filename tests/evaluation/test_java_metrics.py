import gzip
import json
import shutil
import sys

import pytest

from medic_jax.evaluation import meteor, paraphrases
from medic_jax.evaluation.change_aware import score_with_types
from medic_jax.evaluation.metrics import METRICS, WITHOUT_JAVA, cider, measure, score_captions
from medic_jax.evaluation.spice import CORENLP_JARS, SpiceSetup
from medic_jax.io.caption_files import read_captions

CAPTIONS = {"a": "The red cube moved.", "b": "a ball\r\nis ||| gone\u2028"}
REFERENCES = {"a": ["the red cube moved"], "b": ["the ball is\vgone", "it left"]}
TYPES = {"a": ("move",), "b": ("drop",)}

# The jar's answer for four content words that all match in one chunk.
PERFECT = " ".join(map(str, map(float, [4, 4, 0, 0, 4, 4, *[0] * 14, 1, 4, 4])))
METEOR_JAR = f"for line in sys.stdin: log(line); print({PERFECT!r})"
SPICE_JAR = """
if "-version" in sys.argv:
    sys.exit(print('openjdk version "1.8.0_412"', file=sys.stderr))
log(sys.argv[sys.argv.index("-cp") + 1])
out = sys.argv.index("-out")
items = json.load(open(sys.argv[out - 1]))
scores = [0.5 if item["test"] in item["refs"] else None for item in items]
results = [{"image_id": i["image_id"], "scores": {"All": {"f": f}}} for i, f in zip(items, scores)]
json.dump(results[::-1], open(sys.argv[out + 1], "w"))
"""


@pytest.fixture
def fake_java(tmp_path, monkeypatch):
    """Leaves no Java on the path but the script given, and returns what that script logs."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(meteor, "write_paraphrases", lambda *_: None)
    log = tmp_path / "log"
    log.touch()

    def install(script):
        prelude = f"def log(text): print(json.dumps(text), file=open({str(log)!r}, 'a'))"
        lines = [f"#!{sys.executable}", "import json, sys, time", prelude, "log('start')", script]
        (tmp_path / "java").write_text("\n".join(lines))
        (tmp_path / "java").chmod(0o755)
        return lambda: list(map(json.loads, log.read_text().splitlines()))

    return install


@pytest.fixture
def jars(tmp_path):
    for name in CORENLP_JARS:
        (tmp_path / name).touch()
    return tmp_path


@pytest.mark.skipif(not shutil.which("java"), reason="METEOR needs Java")
@pytest.mark.slow
def test_meteor_reproduces_the_published_ddla_figure(real_data):
    folder = real_data / "spot-the-diff/predictions"
    said = read_captions(folder / "ddla_rerun_predfile.json")
    predictions = {key: captions[-1] for key, captions in said.items()}
    references = read_captions(folder / "ddla_rerun_gtfile.json")
    awkward = {"empty": "", "copied": "Le café\r||| est fermé", "garbage": "\0\ud800 ?!"}
    truths = {key: [awkward["copied"]] for key in awkward}
    [measured] = measure([awkward | predictions], truths | references, ["METEOR"])

    assert measured.tallies["METEOR"].per_pair()[:3] == pytest.approx([0, 100, 0])
    ddla = measured.subset(references).tallies["METEOR"]
    assert ddla.score() == pytest.approx(10.9072, abs=5e-5)
    assert ddla.per_pair().mean() == pytest.approx(12.3703, abs=5e-5)  # As pycocoevalcap has it.


def test_one_java_serves_the_total_and_every_type_with_a_line_for_each_pair(fake_java):
    logged = fake_java(METEOR_JAR)
    result = score_with_types(CAPTIONS, REFERENCES, TYPES)
    assert [row["METEOR"] for row in (result["scores"], *result["per_type"].values())] == [100] * 3
    assert logged() == [
        "start",
        "SCORE ||| the red cube moved ||| the red cube moved\n",
        "SCORE ||| the ball is gone ||| it left ||| a ball is | | | gone\n",
    ]


def test_meteor_gets_the_paraphrases_that_its_normalised_words_could_use(tmp_path, monkeypatch):
    usable = ["0.1\nus\nunited states\n", "0.2\ncan 't\nleft\n", "0.3\nbased\ncafé\n"]
    useless = ["0.4\nunited kingdom\nus\n", "0.5\nleft\ngone\n"]
    table, output = tmp_path / "table.gz", tmp_path / "output.gz"
    table.write_bytes(gzip.compress("".join(sorted(usable + useless) * 3).encode()))
    monkeypatch.setattr(paraphrases, "_CHUNK_BYTES", 5)  # Chunks end inside entries.

    paraphrases.write_paraphrases(table, "u.s.-based café can't\nunited states left", output)

    assert gzip.decompress(output.read_bytes()).decode() == "".join(usable * 3)


@pytest.mark.parametrize(("caption", "normalises"), [("A cube.", False), ("a see-saw", True)])
def test_meteor_normalises_all_but_plain_words(fake_java, caption, normalises):
    logged = fake_java(f"log('-norm' in sys.argv)\n{METEOR_JAR}")
    measure([{"a": caption}], {"a": ["a ball"]}, ["METEOR"])
    assert logged()[1] == normalises


def test_java_is_started_only_on_request(fake_java):
    logged = fake_java(METEOR_JAR)
    score_captions(CAPTIONS, REFERENCES)
    score_with_types(CAPTIONS, REFERENCES, TYPES, metrics=WITHOUT_JAVA)
    cider(CAPTIONS, REFERENCES)
    assert logged() == []


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (None, "apt install"),
        ("sys.exit('java.lang.OutOfMemoryError\\n\\tat Main')", "status 1 (java.lang.OutOfMemory"),
        (f"print({PERFECT!r}); print('Error: bad line')", "answered for 1 of 2"),
        ("time.sleep(600)", "did not finish"),
    ],
)
def test_a_fault_in_java_costs_meteor_alone(fake_java, monkeypatch, script, reason):
    if script:
        fake_java(script)
    if reason == "did not finish":
        monkeypatch.setattr(meteor, "START_SECONDS", 0)
    result = score_captions(CAPTIONS, REFERENCES, METRICS)
    assert result.scores == score_captions(CAPTIONS, REFERENCES).scores
    assert reason in result.skipped["METEOR"]


def test_spice_gets_the_users_jars_and_its_scores_reach_the_right_pairs(fake_java, jars):
    logged = fake_java(SPICE_JAR)
    silent = dict.fromkeys(CAPTIONS, "")
    measured = measure([CAPTIONS, silent], REFERENCES, ["SPICE"], SpiceSetup(jars))
    assert [m.tallies["SPICE"].per_pair().tolist() for m in measured] == [[50, 0], [0, 0]]
    assert all(str(jars / name) in logged()[-1] for name in CORENLP_JARS)


@pytest.mark.parametrize(
    ("script", "folder", "reason"),
    [
        (SPICE_JAR, None, "--spice_jars=DIR"),
        (SPICE_JAR, "elsewhere", "has no stanford-corenlp-3.6.0.jar"),
        (SPICE_JAR.replace("1.8.0_412", "17.0.2"), ".", "cannot run on Java 17"),
        (SPICE_JAR.replace("results[::-1]", "results[1:]"), ".", "no readable scores"),
        (SPICE_JAR + "sys.exit(3)", ".", "status 3"),
    ],
    ids=["no folder", "no jars", "new Java", "a pair lost", "crash"],
)
def test_a_fault_in_spice_costs_spice_alone(fake_java, jars, script, folder, reason):
    fake_java(script)
    setup = SpiceSetup(folder and jars / folder)
    result = score_with_types(CAPTIONS, REFERENCES, {}, (), ["CIDEr", "SPICE"], setup)
    assert (result["scores"]["SPICE"], result["scores"]["CIDEr"] > 0) == (None, True)
    assert reason in result["skipped"]["SPICE"]

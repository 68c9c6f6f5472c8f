"""`configs/custom.py` from a manifest to captions."""

import json

import numpy as np
import pytest
from PIL import Image

from medic_jax.commands.prepare import read_settings
from medic_jax.evaluation.splits import CaptionedSplit
from medic_jax.main import parse
from tests.support.cli import medic, refusal
from tests.support.paths import CONFIGS
from tests.support.stored_models import RUN

pytestmark = pytest.mark.slow

CUSTOM = f"--config={CONFIGS / 'custom.py'}"
TINY = (
    "features.weights=random",
    "features.image_size=(32, 48)",
    "eval.meteor=False",
    "model.width=16",
    "model.dropout=0",
    "model.recipe=released",
    "optimizer.learning_rate=5e-3",
    "train.batch_size=8",
    "train.steps=1000",
    "train.checkpoint_every=50",
    "train.patience=2",
)
CHANGES = {
    "Lit": (200, "灯亮了很多"),
    "dimmed": (0, "房间变暗了"),
    "No Change": (100, "没有任何变化"),
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("custom"), np.random.default_rng(0)
    lines = ["before;after;caption;type"]
    for index, (kind, (level, caption)) in enumerate(list(CHANGES.items()) * 20):
        for name, base, height in ((f"{index}a.jpg", 100, 30), (f"{index}b.png", level, 45)):
            pixels = base + rng.integers(40, size=(height, 50, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name)
        lines.append(f"{index}a.jpg;{index}b.png;{caption};{kind}")
    (folder / "pairs.csv").write_text("\n".join([*lines, "0a.jpg;lost.png;gone;Lit"]), "utf-16")
    arguments = [CUSTOM, f"--config.data.source={folder}/pairs.csv", f"--workdir={folder}/run"]
    arguments += [f"--config.{setting}" for setting in TINY]

    ciders = iter([1.0, 2.0, 3.0, 9.0, 4.0, 8.0, 10.0])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CaptionedSplit, "quick_scores", lambda _: {"CIDEr": next(ciders)})
        log = medic(*arguments).err + medic(*arguments).err
    return folder / "run", log


def test_it_says_the_time_first_and_stays_stopped_once_validation_stalls(run):
    folder, log = run
    assert log.index("Expected time") < log.index("Extracting") < log.index("Stopping early")
    assert json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])["step"] == 300
    assert json.loads((folder / "results.json").read_text())["step"] == 200


def test_new_runs_get_aligned_dinov2_and_others_keep_their_features(run):
    def features(workdir, *settings):
        flags = [f"--config.{x}" for x in (f"data.source={run[0].parent}/pairs.csv", *settings)]
        chosen = read_settings(parse([CUSTOM, *flags]), workdir).features
        return chosen.extractor, chosen.align

    new = run[0].with_name("new")
    assert features(new) == ("dinov2_small", True)
    assert features(RUN, "features.align=True") == ("resnet18", True)
    assert {
        features(RUN),
        features(new, f"train.start_from={RUN}"),
        features(new, "features.weights=timm/resnet18.tv_in1k"),
    } == {("resnet18", False)}


def test_it_learns_and_stands_beside_the_baseline(run):
    test = json.loads((run[0] / "results.json").read_text())["test"]
    assert test["router_type_accuracy"] == 100
    assert test["scores"]["BLEU-4"] == pytest.approx(100)  # So it is scored by character.
    assert test["baseline"]["scores"]["ROUGE-L"] > 50
    assert test["type_accuracy"] is None  # No rules can read these captions.


def test_one_unreadable_pair_does_not_stop_the_others(run):
    folder = run[0].parent
    (folder / "new.csv").write_text(
        "before,after\n1a.jpg,1b.png\n0a.jpg,lost.png\n0a.jpg,\n0a.jpg,0b.png"
    )
    out = medic("caption", f"--pairs={folder / 'new.csv'}", f"--model={run[0]}", status=1).out
    first, lost, blank, last = map(json.loads, out.splitlines())
    assert (first["before"], first["caption"]) == ("1a.jpg", "房间变暗了")
    assert last["change_type"] == "lit"
    assert list(lost) == ["before", "after", "error"]
    assert "lost.png" in lost["error"]
    assert "row 4" in blank["error"]


def test_router_noise_spoils_the_routing_in_an_entry_of_its_own(run):
    arguments = ["eval", f"--workdir={run[0]}", "--split=train", "--json"]
    medic(*arguments)
    results = medic(*arguments, "--router_noise=1000").json
    assert results["train"]["router_type_accuracy"] == 100
    assert 10 < results["train_noise1000"]["router_type_accuracy"] < 60


def test_all_that_the_leak_audit_gives_is_marked(run):
    folder = run[0]
    honest = (folder / "predictions/test.json").read_bytes()
    out, err = medic("eval", f"--workdir={folder}", "--label_leak")
    assert all("USES TEST LABELS" in stream for stream in (out, err))
    results = json.loads((folder / "results.json").read_text())
    assert results["test_label_leak"]["uses_labels"]
    assert "uses_labels" not in results["test"]
    assert (folder / "predictions/test.json").read_bytes() == honest

    out, err = medic("compare", folder, folder / "predictions/test_label_leak.json")
    assert out.count("(uses test labels)") == 1
    assert "test_label_leak.json was made with the test labels" in err


def test_the_leak_audit_refuses_a_model_that_never_learnt_to_read_the_label():
    assert "recipe=released" in refusal("eval", f"--workdir={RUN}", "--label_leak")


def test_a_manifest_that_has_changed_cannot_leak_training_pairs_into_the_test(run):
    folder, before = run[0].parent, (run[0] / "results.json").read_text()
    lines = (folder / "pairs.csv").read_text("utf-16").splitlines()
    (folder / "fewer.csv").write_text("\n".join(lines[:-12]), "utf-16")
    message = refusal("eval", f"--workdir={run[0]}", f"--source={folder / 'fewer.csv'}")
    assert "not the pairs" in message
    assert (run[0] / "results.json").read_text() == before

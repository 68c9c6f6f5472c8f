"""A tiny run of `configs/photos.py`, and every command that takes its folder."""

import json

import pytest

from medic_jax import Captioner
from tests.support.cli import medic, refusal
from tests.support.manual import ROOT

LAUNCH = [ROOT / "docs/images" / name for name in ("monday.jpg", "tuesday.jpg")]
TINY = {
    "data.photos.pairs": 4,
    "data.photos.validation_pairs": 2,
    "data.photos.test_pairs": 2,
    "model.width": 12,
    "model.encoder_layers": 1,
    "optimizer.method": "adam",
    "optimizer.schedule": "constant",
    "train.batch_size": 2,
    "train.log_every": 1,
}
FLAGS = ["--config=photos", *(f"--config.{key}={value}" for key, value in TINY.items())]


@pytest.mark.slow
def test_it_trains_resumes_captions_and_exports(photo_networks, tmp_path):
    run, export = tmp_path / "run", tmp_path / "export"
    medic(*FLAGS, f"--workdir={run}", "--config.train.steps=1")
    out, err = medic(*FLAGS, f"--workdir={run}", "--config.train.steps=2", "--json")
    results = json.loads(out)
    assert "from step 1" in err
    assert (results["step"], results["test"]["count"]) == (2, 2)
    assert results == json.loads((run / "results.json").read_text())
    last = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])
    terms = "change", "type", "consistency", "disentangle", "mask"
    assert last.keys() >= {"validation_loss", *(f"loss_{name}" for name in terms)}
    assert medic("eval", f"--workdir={run}", "--json").json == results

    medic("export", f"--model={run}", f"--output={export}")
    first, second = (Captioner.load(folder)(*LAUNCH) for folder in (run, export))
    assert first == second
    assert (first.model, 0 < first.confidence < 1) == (str(run), True)
    assert "no caption decoder" in refusal("report", f"--workdir={run}")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--config=photos", "--config.features.extractor=resnet18"], "must be 'dinov2_small'"),
        (["--config=smoke", "--config.model.task=locate"], "data.name must be 'photos'"),
        (["plan", "--config=photos", "--config.features.align=True"], "features.align has no"),
        (["plan", "--config=photos", "--config.data.label_noise=0.1"], "data.label_noise has no"),
        (["plan", "--config=photos"], "does not cover"),
        (["extend", "--model=photos", "--fine_tune"], "photographs"),
    ],
)
def test_what_it_cannot_do_is_refused(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert message in refusal(*arguments)

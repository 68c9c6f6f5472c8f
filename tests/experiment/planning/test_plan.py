"""`medic plan`, and the totals of `sweep --dry_run`."""

import shlex
import socket

import numpy as np
import pytest
from huggingface_hub import constants

from medic_jax.config.flags import load_config
from medic_jax.experiment.planning import machine
from medic_jax.experiment.resolve import resolve
from medic_jax.inputs.feature_cache import FeatureCache
from medic_jax.inputs.sources import open_image_reader
from medic_jax.io import files
from medic_jax.models.backbones import BACKBONES
from tests.support.cli import SMOKE, medic, refusal
from tests.support.plans import fix_costs, fix_speed

ROOMY = ("--disk_gb=1000", "--host_memory_gb=64")
CLEVR_DC = ("--config=clevr_dc", *ROOMY)


@pytest.fixture(autouse=True)
def _bare_machine(tmp_path, monkeypatch):
    """Nothing is cached, and the network is out of reach."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MEDIC_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("It went online."))


@pytest.fixture
def plan(monkeypatch):
    fix_costs(monkeypatch)
    return lambda *flags: medic("plan", *flags, "--json").json


def test_a_traced_plan_writes_nothing(tmp_path, monkeypatch):
    fix_speed(monkeypatch)
    needs = medic("plan", SMOKE, "--json").json
    assert needs["disk_gb_by_kind"]["features"] * 1e9 == pytest.approx(72 * 2 * 3 * 256 * 2)
    assert 0.01 < needs["device_memory_gb"] < 0.1 < 1 < needs["host_memory_gb"] < 1.2
    assert 0 < needs["hours"] < 0.1
    assert (needs["fits"], needs["download_gb"], needs["remedy"]) == (True, 0, None)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("backbone", BACKBONES)
def test_every_backbone_is_traced_for_a_card(backbone):
    flags = f"--config.model.backbone={backbone}", "--device_memory_gb=24", "--json"
    assert medic("plan", SMOKE, *flags).json["features_on_device"]


@pytest.mark.slow
def test_blip2_is_sized_without_its_checkpoint(tmp_path):
    flags = "--config.model.backbone=blip2idc", "--device_memory_gb=24", "--json"
    needs = medic("plan", *CLEVR_DC, *flags).json
    assert needs["disk_gb_by_kind"]["weights_download"] == pytest.approx(4 * 3.744679936)
    assert 2 * 3.74 < needs["remedy"]["device_memory_gb"] <= 18 < needs["device_memory_gb"]
    assert not list(tmp_path.iterdir())


def test_the_sizes_of_a_published_dataset(plan, tmp_path):
    needs = plan(*CLEVR_DC, "--config.train.steps=360")
    assert needs["disk_gb_by_kind"]["features"] == pytest.approx(38.5, abs=0.05)
    assert needs["download_gb"] == pytest.approx(96_000 * 186e-6 + 0.179)
    assert needs["hours_by_stage"]["training"] == pytest.approx(1.28, abs=0.01)
    assert {"hours", "device_memory_gb", "dataset_download"} < set(needs["estimates"])
    assert "features" not in needs["estimates"]

    unpacked = plan("--config=clevr_dc", f"--config.data.source={tmp_path}")
    assert unpacked["disk_gb_by_kind"]["unpacked_dataset"] == 0
    assert unpacked["disk_gb"] - unpacked["new_disk_gb"] == pytest.approx(96_000 * 186e-6)


def test_cached_files_are_not_needed_again(plan, tmp_path):
    flags = ["--config.features.extractor=resnet18", "--config.features.weights=random"]
    before = plan("--config=clevr_dc", *flags)["hours_by_stage"]
    digests = [f"{n:032x}" for n in range(4)]
    pairs = [{"before": digests[0], "after": digest} for digest in digests[1:3]]
    files.write_json(tmp_path / "cache/datasets/clevr_dc/x/1.0.0/metadata.json", {"train": pairs})
    settings = resolve(load_config("clevr_dc", flags))
    cache = FeatureCache(open_image_reader(settings.features, settings.model))
    files.write_text(cache.folder / "digests.txt", "\n".join(digests[1:]))

    after = plan("--config=clevr_dc", *flags)["hours_by_stage"]
    assert after["preparation"] == 0 < before["preparation"]
    assert after["extraction"] == pytest.approx(before["extraction"] * 95_998 / 96_000)


@pytest.mark.parametrize(("card", "stay"), [(24, False), (64, False), (70, True)])
def test_features_stay_if_they_leave_a_tenth_of_what_jax_may_use(plan, card, stay):
    needs = plan(*CLEVR_DC, f"--device_memory_gb={card}")
    assert (needs["fits"], needs["features_on_device"]) == (True, stay)


@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        (["--device_memory_gb=12"], {"model.remat": True}),
        (
            ["--device_memory_gb=24", "--config.train.features_on_device=always"],
            {"train.features_on_device": "auto"},
        ),
        (
            ["--device_memory_gb=4"],
            {"model.remat": True, "train.micro_batches": 4, "eval.batch_size": 32},
        ),
        (["--device_memory_gb=6", "--devices=2"], {"model.remat": True}),
        (["--host_memory_gb=12"], {"train.micro_batches": 2}),
        (["--disk_gb=70"], {"features.extractor": "resnet18"}),
        (["--disk_gb=58"], {"features.extractor": "resnet18", "features.image_size": [112, 112]}),
    ],
)
def test_the_named_settings_make_a_run_fit(plan, flags, settings):
    needs = plan(*CLEVR_DC, *flags)
    assert (needs["fits"], needs["remedy"]["settings"]) == (False, settings)
    printed = medic("plan", *CLEVR_DC, *flags).out.split("It fits with:")[1].split("\n")[2]
    again = plan(*CLEVR_DC, *flags, *shlex.split(printed))
    assert again["fits"]
    assert again["device_memory_gb"] == needs["remedy"]["device_memory_gb"]


def test_it_says_what_changes_the_results_and_when_nothing_helps(plan):
    remedy = plan(*CLEVR_DC, "--device_memory_gb=4")["remedy"]
    assert remedy["changes_results"] == ["train.micro_batches"]
    assert "No setting" in medic("plan", *CLEVR_DC, "--device_memory_gb=0.1").out


def test_custom_data_with_and_without_a_manifest(plan, tmp_path):
    assumed = plan("--config=custom", "--pairs=1000")
    assert assumed["training_features_gb"] * 1e9 == pytest.approx(1600 * 12 * 12 * 384 * 2)
    assert "1,000 pairs" in assumed["assumptions"][0]
    assert "features" in assumed["estimates"]

    for index in range(11):
        np.save(tmp_path / f"{index}.npy", np.full((2, 2, 50), index, np.float32))
    rows = (
        f"0.npy,{n}.npy,a change,{'train' if n > 2 else 'validation' if n > 1 else 'test'}"
        for n in range(1, 11)
    )
    (tmp_path / "pairs.csv").write_text("\n".join(["before,after,caption,split", *rows]))
    listed = plan("--config=custom", "--config.data.source=pairs.csv")
    assert listed["training_features_gb"] * 1e9 == pytest.approx(9 * 400)
    assert listed["download_gb"] == 0


def test_a_sweep_counts_shared_files_once_and_takes_the_most_memory(plan):
    flags = *CLEVR_DC, "--device_memory_gb=80"
    totals = medic("sweep", "s7", *flags, "--seeds=0,1", "--dry_run", "--json").json
    largest = plan(*flags, "--config.model.medic.slots=400")
    for key in ("download_gb", "cache_gb", "device_memory_gb"):
        assert totals[key] == largest[key]
    stages, runs = largest["hours_by_stage"], len(totals["runs"])
    assert totals["hours_by_stage"] == pytest.approx(
        stages | {name: runs * stages[name] for name in ("training", "evaluation")}
    )
    assert totals["disk_gb"] > largest["disk_gb"]


def test_a_containers_limit_is_the_hosts_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    (tmp_path / "memory.max").write_text("max\n")
    assert machine.Machine.local().host_memory > 10**9
    (tmp_path / "memory.max").write_text("12345\n")
    assert machine.Machine.local().host_memory == 12345


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--devices=2"], "--device_memory_gb=24"),
        (["--device_memory_gb=24", "--devices=3"], "Use 129"),
        (["--device_memory_gb=nan"], "--device_memory_gb"),
        (["--pairs=100"], "--config=custom"),
        (["--config.features.weights=gone.safetensors"], "no weights at gone"),
    ],
)
@pytest.mark.usefixtures("plan")
def test_bad_flags_are_refused(flags, message):
    assert message in refusal("plan", *CLEVR_DC, *flags)

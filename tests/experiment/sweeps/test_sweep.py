"""The `sweep` command. All but the last test replace training with a stand-in."""

import subprocess
from pathlib import Path

import jax
import pytest

from medic_jax.commands import arguments, prepare
from medic_jax.errors import UserError
from medic_jax.experiment.sweeps import execution
from medic_jax.experiment.sweeps.plan import distinct_runs, make_plans
from medic_jax.experiment.sweeps.table import find_table, paper_tables, read_table
from medic_jax.io import files
from medic_jax.main import parse
from medic_jax.models.backbones import BACKBONES
from medic_jax.storage.run_folder import RunFolder
from tests.support.cli import SMOKE, medic, refusal
from tests.support.paths import ROOT, SMOKE_CONFIG
from tests.support.sweeps import means


@pytest.fixture
def table(tmp_path):
    def table(text, encoding="utf-8"):
        (path := tmp_path / "mine.toml").write_bytes(text.encode(encoding))
        return path

    return table


@pytest.mark.parametrize("name", paper_tables())
def test_every_arm_resolves_on_smoke_and_on_its_own_datasets(name, tmp_path):
    table = find_table(name)
    for config, count in ((SMOKE_CONFIG, 1), (None, len(table.configs))):
        plans = make_plans(table, config, [], [0], tmp_path)
        assert len(plans) == count > 0
        for plan in plans:
            arms = {(group.runs[0].settings, group.trial) for group in plan.groups}
            assert len(arms) == len(table.arms) > 1


def test_the_docs_give_each_tables_command():
    numbered = [f"s{number}" for number in range(1, 18) if number != 11]
    assert list(paper_tables()) == [*numbered, "0m", "0n"]
    page = (ROOT / "docs" / "paper.md").read_text()
    assert [name for name in paper_tables() if f"`medic sweep {name}`" not in page] == []


def test_arms_are_compared_over_seeds_and_written_beside_the_runs(trainer, sweep, workdir):
    outcome = sweep("S.16", "--seeds=2,0")
    assert trainer.trained == ["dirl/seed0", "dirl/seed2", "dirl+medic/seed0", "dirl+medic/seed2"]
    assert means(outcome) == {"DIRL": 30, "DIRL + MEDIC": 50}
    tables = workdir / "smoke" / "tables"
    assert files.read_json(tables / "s16.json") == outcome["results"][0]["comparison"]
    assert "| 50.0 ± 14.1 |" in (tables / "s16.md").read_text()
    assert {path.suffix for path in tables.iterdir()} == {".json", ".md", ".tex", ".csv"}


def test_tables_share_equal_runs(trainer, sweep):
    sweep("s16")
    sweep("s12", "--config.model.medic.slots=8")  # That, and a label noise of 0, change nothing.
    noisy = [f"dirl+medic,data.label_noise={share}/seed0" for share in (0.1, 0.2, 0.4)]
    assert trainer.trained == ["dirl/seed0", "dirl+medic/seed0", *noisy]


def test_an_override_of_a_backbones_default_is_shared_too(table, tmp_path):
    width = BACKBONES["dirl"].defaults["model.width"]
    text = f'configs = ["clevr_dc"]\n[[arm]]\n[[arm]]\nname = "same"\nset.model.width = {width}'
    (run,) = distinct_runs(make_plans(read_table(table(text)), None, [], [3], tmp_path))
    assert run.folder == tmp_path / "clevr_dc" / "dirl+medic" / "seed3"


def test_different_settings_never_share_a_folder(table, tmp_path):
    values = ["a/b.json", "a_b.json", "a b.json", "../b.json", "x" * 300, "x" * 301]
    arms = "".join(f'[[arm]]\nname = "{v}"\nset.data.types = "{v}"\n' for v in values)
    runs = distinct_runs(make_plans(read_table(table(arms)), SMOKE_CONFIG, [], [0], tmp_path))
    assert [run.folder.parents[1] for run in runs] == [tmp_path / "smoke"] * len(values)
    assert max(len(run.folder.parent.name) for run in runs) < 255


@pytest.mark.parametrize("lost", ["report.html", "results.json", "checkpoints/40"])
def test_only_an_unfinished_run_is_taken_up_again(trainer, sweep, workdir, lost):
    first = sweep("s16")
    path = workdir / "smoke" / "dirl" / "seed0" / lost
    path.rmdir() if path.is_dir() else path.unlink()
    assert sweep("s16") == first
    assert trainer.trained[2:] == ["dirl/seed0"]


def test_a_run_is_not_finished_before_its_patience_or_its_parent_is(trainer, sweep, workdir):
    flags = "--config.train.patience=5", "--config.model.remat=True"
    caveats = sweep("s14", flags[0])["results"][0]["comparison"]["caveats"]
    assert "These runs depart from their config: train.patience=5." in caveats
    first, parent = list(trainer.trained), "dirl+medic,data.leave_out=add,train.patience=5/seed0"
    stopped = RunFolder(workdir / "smoke" / parent)
    (stopped.checkpoints / "40").rename(stopped.checkpoints / "10")
    stopped.metrics.write_text('{"step": 10, "validation_CIDEr": 1}\n')
    trainer.trained.clear()
    sweep("s14", flags[0])
    assert (trainer.trained[0], len(trainer.trained)) == (parent, 2)

    sweep("s14", *flags)  # Saving memory makes no new run.
    assert set(trainer.trained) == set(first)


def test_an_edited_config_is_refused_before_anything_trains(trainer, sweep, tmp_path):
    config = tmp_path / "smoke.py"
    config.write_text(Path(SMOKE_CONFIG).read_text().replace("1e-2", "1e-3"))
    sweep("s16")
    assert "optimizer.learning_rate was 0.01" in sweep("s4", f"--config={config}", status=2)
    assert len(trainer.trained) == 2


def test_router_noise_tests_one_run_many_times(trainer, sweep, workdir):
    sweep("s16")
    outcome = sweep("0m")
    assert sweep("0m") == outcome
    assert (len(trainer.trained), trainer.tested) == (2, [0.5, 1, 5, 10, 20])
    assert list(means(outcome).values()) == [40, 40, 30, 0, 0, 0]
    assert means(outcome, "router accuracy")["noise 20"] == 70


def test_the_leak_is_one_more_test_of_a_run(trainer, sweep, table):
    arms = table('set.model.recipe = "released"\n[[arm]]\nname = "a"\n[[arm]]\nlabel_leak = true')
    (run,) = sweep(arms, "--dry_run")["runs"]
    assert run["commands"][1].endswith(" --label_leak")
    sweep(arms)
    assert len(trainer.trained) == 1
    assert RunFolder(Path(run["workdir"])).predictions("test_label_leak").exists()
    assert sweep(arms, "--dry_run")["hours"] == 0


def test_an_arm_may_have_its_own_baseline(trainer, sweep, table):
    arms = 'name = "a"', 'name = "b"\nrouter_noise = 1', 'versus = "b"\nrouter_noise = 3'
    comparison = sweep(table("".join(f"[[arm]]\n{a}\n" for a in arms)))["results"][0]["comparison"]
    leads = [row["scores"]["ROUGE-L"]["versus_baseline"] for row in comparison["rows"][1:]]
    assert [lead["difference"] for lead in leads] == pytest.approx([-10, -20])
    assert "DIRL + MEDIC is tested against b instead." in comparison["caveats"]


def test_extra_columns_may_lack_a_row(trainer, sweep, workdir):
    assert means(sweep("s7"), "parameters (M)")["400 slots"] == 400
    sweep("s15")
    header, _, plain, *_ = (workdir / "smoke/tables/s15.md").read_text().splitlines()
    assert header.endswith("| CIDEr drop | CIDEr move | exact match | router accuracy |")
    assert plain.endswith("| - |")


@pytest.mark.parametrize("fault", [UserError("Training diverged."), KeyError("diverged")])
def test_a_failure_costs_only_that_run_and_its_dependants(trainer, sweep, fault):
    parent = "dirl+medic,data.leave_out=color"
    child = f"dirl+medic,train.freeze=old,from={parent}"
    trainer.faults[f"{parent}/seed1"] = fault
    outcome = sweep("s14", "--seeds=0,1", status=1)
    why, why_child = outcome["failed"].values()
    assert "diverged" in why
    assert f"{parent}/seed1, which failed" in why_child
    comparison = outcome["results"][0]["comparison"]
    assert [len(row["runs"]) for row in comparison["rows"]] == [2, 2, 1, 1, 2, 2]
    assert "without color (seed 1); extended to color (seed 1)" in comparison["caveats"][0]

    trainer.faults.clear()
    trainer.trained.clear()
    assert sweep("s14", "--seeds=0,1")["failed"] == {}
    assert trainer.trained == [f"{parent}/seed1", f"{child}/seed1"]


def test_no_table_is_written_if_every_run_fails(trainer, sweep):
    trainer.faults["dirl+medic/seed0"] = OSError("The disk is full.")
    results = sweep("0m", status=1)["results"]
    assert results == [{"config": SMOKE_CONFIG, "files": [], "comparison": None}]


def test_compiled_code_is_dropped_between_models_only(trainer, sweep, monkeypatch):
    monkeypatch.setattr(jax, "clear_caches", lambda: trainer.trained.append("cleared"))
    sweep("s16", "--seeds=0,1")
    assert [name == "cleared" for name in trainer.trained] == [False, False, True, False, False]


def test_a_shell_reads_the_dry_runs_commands_as_the_planned_runs(table, workdir):
    path = table("""
        [[arm]]
        name = "first"
        router_noise = 0.5
        set = { data.leave_out = "color", loss.backbone = [["ccr", 0]] }
        [[arm]]
        start_from = "first"
        set.data.types = "`id` $(id) \\"it's\\" a=b*.json"
    """)
    flags = ["--config.features.image_size", "(48, 64)", "--noconfig.eval.baseline"]
    argv = ["sweep", path, SMOKE, f"--workdir={workdir}", "--seeds=0,7", "--dry_run"]
    script = medic(*argv, *flags).out.replace(arguments.program() + " ", "show ")
    show = r"""show() { printf '%s\0' "$@"; echo; }"""
    lines = subprocess.check_output(["sh", "-c", f"{show}\n{script}"], text=True).splitlines()
    commands = [parse(line.split("\0")[:-1]) for line in lines]

    runs = distinct_runs(make_plans(read_table(path), SMOKE_CONFIG, flags, [0, 7], workdir))
    trained = [(c.workdir, prepare.read_settings(c)) for c in commands if c.command == "train"]
    assert trained == [(run.folder, run.settings) for run in runs]
    tested = [(c.workdir, c.router_noise) for c in commands if c.command == "eval"]
    assert tested == [(run.folder, 0.5) for run in runs[:2]]
    first, last = runs[1].settings, runs[3].settings
    assert (first.loss.backbone, first.features.image_size) == ((("ccr", 0),), (48, 64))
    assert (last.seed, last.train.start_from) == (7, str(runs[1].folder))
    assert last.data.types.endswith('/`id` $(id) "it\'s" a=b*.json')
    assert not workdir.exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[arm]\n", "not valid TOML"),
        ('title = "t"', "has no arms"),
        ("[arm]", "the line [[arm]]"),
        ('show = ["pertype"]\n[[arm]]', "Did you mean 'per_type'?"),
        ('configs = ["clevr"]\n[[arm]]', "Unknown config 'clevr'"),
        ("configs = 3\n[[arm]]", "must be a list"),
        ("[[arm]]\nname = 4", "`name` must be text"),
        ("[[arm]]\nmodel.use_medic = false", "A setting begins with `set.`"),
        ("[[arm]]\nset = 1", "`set` must hold settings"),
        ("[[arm]]\nset.seed = 1", "--seeds"),
        ('[[arm]]\nset = { "loss.router" = 1, loss.router = 2 }', "set twice"),
        ('[[arm]]\nname = "a"\nstart_from = "a"', "an arm above it"),
        ("[[arm]]\nlabel_leak = 1", "true or false"),
        ("[[arm]]\nlabel_leak = true", "released"),
        ("[[arm]]\nrouter_noise = nan", "from 0 to 1e6"),
        ("[[arm]]\nrouter_noise = 1\nset.model.use_medic = false", "needs a router"),
        ("[[arm]]\n[[arm]]\nset.loss.router = 0", "also called 'DIRL + MEDIC'"),
        ("[[arm]]\n[[arm]]\nset.model.medic.slot = 3", "Did you mean 'model.medic.slots'?"),
        ('[[arm]]\n[[arm]]\nname = "b"\nset.model.medic.slots = 0', "Arm 'b' of"),
        ("[[arm]]\nset.model.medic.slots = 2.5", "slots"),
        ('[[arm]]\n[[arm]]\nname = "b"\nset.data.leave_out = "shape"', "'shape'"),
    ],
)
def test_a_bad_table_is_refused_before_anything_trains(trainer, sweep, table, text, message):
    assert message in sweep(table(text), status=2)
    assert trainer.trained == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_table_saved_on_windows(table, encoding):
    read = read_table(table('title = "Größe"\r\nconfigs = "my.py"\r\n[[arm]]\r\n', encoding))
    assert (read.title, read.configs) == ("Größe", (str(read.path.with_name("my.py")),))


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["s44"], "Did you mean 's4'?"),
        (["s11"], "medic label"),
        (["gone.toml"], "There is no file"),
        (["--dry_run"], "Name a table"),
        (["s4", "--config.seed=3"], "--seeds"),
        (["s2", "--config.data.source=here"], "one at a time"),
        (["s4", "--config.data.source=nowhere"], "nowhere"),
        (["s4", "--sbatch=partition=gpu"], "need --slurm"),
        (["s4", "--disk_gb=10"], "Only --dry_run"),
        (["s4", "--metrics=BLUE"], "Unknown metric"),
    ],
)
def test_a_bad_command_is_refused(trainer, workdir, argv, message):
    assert message in refusal("sweep", *argv, f"--workdir={workdir}")
    assert not workdir.exists()


@pytest.mark.parametrize(
    "flag",
    ["--seeds=", "--seeds=0-2", "--slurm_minutes=0", "--sbatch=time=9", "--sbatch=qos=a\nid"],
)
def test_a_bad_flag_is_refused(flag):
    assert f"argument {flag.partition('=')[0]}:" in refusal("sweep", "s4", "--dry_run", flag)


@pytest.mark.slow
def test_a_real_sweep(sweep, table, workdir, monkeypatch):
    path = table('[[arm]]\n[[arm]]\nname = "noisy"\nset.data.label_noise = 0.5')
    outcome = sweep(path)
    rows = outcome["results"][0]["comparison"]["rows"]
    runs = [RunFolder(Path(row["runs"][0])) for row in rows]
    assert runs[0].metrics.read_text() != runs[1].metrics.read_text()
    for row, run in zip(rows, runs, strict=True):
        own = files.read_json(run.results)["test"]["scores"]["CIDEr"]
        assert row["scores"]["CIDEr"]["mean"] == pytest.approx(own)

    monkeypatch.delattr(execution, "run_experiment")
    assert sweep(path) == outcome


def test_the_model_for_photographs_is_not_swept():
    assert "compares caption scores" in refusal("sweep", "s4", "--config=photos", "--dry_run")

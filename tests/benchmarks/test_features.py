import json

from benchmarks.features import __main__ as features
from benchmarks.features import inputs, scripts
from benchmarks.features.rows import ROWS, Row


def test_every_row_names_functions_that_exist():
    for row in ROWS.values():
        assert callable(getattr(inputs, row.inputs))
        for command in (row.command, *row.setup, *(row.peer or ())[1:]):
            assert (first := command.split()[0]) == "medic" or callable(getattr(scripts, first))


def test_the_baseline_runs_its_own_code_and_a_failure_is_not_a_time(tmp_path, monkeypatch, capsys):
    (package := tmp_path / "medic_jax").mkdir()
    (package / "__init__.py").touch()
    (package / "main.py").write_text("raise SystemExit('No such command.')")
    row = Row("medic --version", "nothing", (1,), peer=("Absent", "absent"), cold=True)
    monkeypatch.setattr(features, "ROWS", {"version/command": row})

    assert not features.main(["--only=version", f"--baseline={tmp_path}", "--json"])

    (line,) = json.loads(capsys.readouterr().out)
    assert min(line["ours"].values()) > 0
    assert line["baseline"] == {"error": "No such command."}
    assert "baseline, was not timed: No such command." in features.table([line])
    assert "peer, was not timed" in features.table([line])

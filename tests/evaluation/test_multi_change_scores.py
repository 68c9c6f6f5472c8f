"""Results, reports and comparisons of runs with several changes, or with a type taken away."""

import dataclasses

import pytest

from medic_jax.commands.summary import print_outcome
from medic_jax.config import base
from medic_jax.datasets.records import Record
from medic_jax.decoding.predictions import Prediction
from medic_jax.evaluation.splits import CaptionedSplit
from medic_jax.experiment.resolve import resolve
from medic_jax.io import files
from medic_jax.report import write_comparison, write_report
from medic_jax.storage.run_folder import FORMAT_VERSION, RunFolder
from medic_jax.text.taxonomy import CLEVR, NO_CHANGE
from tests.support import tiny
from tests.support.cli import medic
from tests.support.scored_runs import SENTENCES, gallery_of, scored_run, text_of

MULTI = dataclasses.replace(CLEVR, multi_change=True)
PAIRS = [  # The true types, those that the caption states, and those routed to.
    ("color add", "add color", "color add"),
    ("color move", "color", "color move"),
    ("drop", "drop move", "drop"),
    ("add drop", "add drop", "add"),
    (NO_CHANGE, NO_CHANGE, NO_CHANGE),
]


def caption(types):
    return ". ".join(SENTENCES[name].format("big") for name in types.split())


def captioned(taxonomy=MULTI, routes=True):
    records, predictions = [], []
    for row, (truth, said, routed) in enumerate(PAIRS):
        records.append(Record(str(row), (caption(truth),), (tuple(truth.split()),), "0", "1"))
        change = 0.2 if routed == NO_CHANGE else 0.6
        joint = {name: change * (0.7 if name in routed else 0.1) for name in taxonomy.changes}
        joint[NO_CHANGE] = 1 - change
        first = next(name for name in taxonomy.names if name in routed)
        predictions.append(
            Prediction(caption(said), change > 0.5, change, first, joint)
            if routes
            else Prediction.unrouted(caption(said), said.split()[0])
        )
    return CaptionedSplit(dataclasses.replace(tiny.SPEC, taxonomy=taxonomy), records, predictions)


def counts(results):
    return {name: row["count"] for name, row in results["per_type"].items()}


def test_all_of_a_pairs_types_are_judged():
    results = captioned().results(["CIDEr"])
    assert counts(results) == {"color": 2, "add": 2, "drop": 2, "move": 1, NO_CHANGE: 1}
    assert (results["change_accuracy"], results["type_accuracy"]) == (100, 60)
    assert (results["router_change_accuracy"], results["router_type_accuracy"]) == (100, 80)
    assert captioned().quick_scores()["type_accuracy"] == 60


def test_a_single_change_run_is_judged_by_the_main_type():
    results = captioned(CLEVR).results(["CIDEr"])
    assert counts(results) == {"color": 2, "add": 1, "drop": 1, NO_CHANGE: 1}
    assert (results["type_accuracy"], results["router_type_accuracy"]) == (80, 100)
    assert captioned(CLEVR).references_json()["images"][0] == {"id": "0", "type": "color"}


def test_a_model_that_does_not_route_has_only_its_captions_judged():
    results = captioned(routes=False).results(["CIDEr"])
    assert results["type_accuracy"] == 60
    assert results["router_type_accuracy"] is results["routing"] is None


def test_a_type_that_the_model_lacks_is_still_scored():
    results = captioned(CLEVR.without("color")).results(["CIDEr"])
    assert counts(results)["color"] == 2
    assert (results["type_accuracy"], results["router_type_accuracy"]) == (80, 60)


def save_run(folder, split, **data):
    config = dataclasses.asdict(resolve(base.get_config()))
    config["data"] |= data
    run = RunFolder(folder)
    files.write_json(run.config, {"format_version": FORMAT_VERSION, "config": config})
    files.write_json(run.predictions("test"), split.to_json())
    files.write_json(run.references("test"), split.references_json())
    return run


def with_cider(*arguments):
    return medic(*arguments, "--metrics=CIDEr", "--json").json


def test_score_repeats_a_runs_results_from_its_files(tmp_path):
    run, expected = save_run(tmp_path, captioned()), captioned().results(["CIDEr"])
    scored = with_cider(
        "score", "--predictions", run.predictions("test"), "--references", run.references("test")
    )
    assert (scored["per_type"], scored["type_accuracy"]) == (expected["per_type"], 60)


@pytest.mark.parametrize("source", ["map", "rules"])
def test_score_judges_other_files_by_several_types_only_if_asked(tmp_path, source):
    records = captioned().records
    files.write_json(tmp_path / "said.json", captioned().to_json())
    files.write_json(tmp_path / "true.json", {record.id: record.captions for record in records})
    files.write_json(tmp_path / "map.json", {record.id: record.types for record in records})
    command = ["score", f"--predictions={tmp_path}/said.json", f"--references={tmp_path}/true.json"]
    command.append(f"--types={tmp_path}/map.json" if source == "map" else "--taxonomy=clevr")
    assert with_cider(*command)["type_accuracy"] == 80
    assert with_cider(*command, "--multi_change")["type_accuracy"] == 60


def test_compare_judges_all_runs_by_several_types_if_one_has_them(tmp_path):
    plain = save_run(tmp_path / "plain", captioned(CLEVR))
    multi = save_run(tmp_path / "multi", captioned(), multi_change=True)
    table = with_cider("compare", plain.path, multi.path, "--per_type")
    assert [row["scores"]["type accuracy"]["mean"] for row in table["rows"]] == [60, 60]
    assert "CIDEr move" in table["columns"]
    assert "several types" in table["caveats"][-1]


def test_compare_sets_an_ablation_beside_a_plain_run(tmp_path):
    ablated = save_run(tmp_path / "ablated", captioned(CLEVR.without("color")), leave_out="color")
    plain = save_run(tmp_path / "plain", captioned(CLEVR))
    first, second = with_cider("compare", ablated.path, plain.path, "--per_type")["rows"]
    assert first["name"] == "DIRL + MEDIC, data.leave_out=color"
    assert second["scores"]["CIDEr color"]["versus_baseline"]["difference"] == 0


@pytest.fixture
def as_scored(tmp_path):
    """Gives a split the model of the report's other tests, which is compiled already."""

    def as_scored(split):
        rows = [*range(len(PAIRS))] * 4
        split = CaptionedSplit(
            split.spec,
            [dataclasses.replace(split.records[row], id=str(n)) for n, row in enumerate(rows)],
            [split.predictions[row] for row in rows],
        )
        results = {"step": 20, "test": split.results(["CIDEr"])}
        return dataclasses.replace(scored_run(tmp_path, 6), captioned=split, results=results)

    return as_scored


def test_the_pages_and_the_summary_show_several_types(as_scored, tmp_path, capsys):
    scored = as_scored(captioned())
    path = write_report(scored)
    text, pair = text_of(path), gallery_of(path)["1"]
    assert "Routed Precision Recall color 8 8 100.0 100.0" in text
    assert "drop 8 4 100.0 50.0" in text
    assert "Router right 8 40.0% of pairs" in text
    assert "True type against routed type" not in text
    assert pair["types"] == pair["answers"][0]["routed"] == ["color", "move"]
    assert (pair["answers"][0]["right"], pair["answers"][0]["routed_right"]) == (False, True)
    mixed = write_comparison(tmp_path / "c.html", as_scored(captioned(CLEVR)), scored)
    assert "not comparable here" in text_of(mixed)
    print_outcome(scored, as_json=False)
    assert "0 (color + add)" in capsys.readouterr().out


def test_the_report_shows_a_type_that_the_model_lacks(as_scored):
    path = write_report(as_scored(captioned(CLEVR.without("color"))))
    assert "was trained without the type color" in text_of(path)
    assert "color 0 4 0 4 0 0" in text_of(path)
    assert '<option value="color">' in path.read_text("utf-8")

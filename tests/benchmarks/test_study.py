"""The study's plan, verdicts and page."""

import os
import signal
import statistics
from concurrent.futures import BrokenExecutor

import numpy as np
import pytest

from benchmarks.study import claims, report, results, run
from benchmarks.study.results import Result
from medic_jax.config.flags import load_config
from medic_jax.config.presets import PRESETS
from medic_jax.errors import UserError
from medic_jax.experiment.resolve import resolve
from medic_jax.experiment.sweeps.plan import make_plans
from tests.support import manual
from tests.support.paths import ROOT


def arm(name, scores, weights=None):
    metrics = {claim.metric for asked in claims.QUESTIONS.values() for claim in asked}
    return [
        Result(name, seed, "", weights or name, 1, False, dict.fromkeys(metrics, score))
        for seed, score in enumerate(scores)
    ]


def test_the_page_is_that_of_the_result_files():
    for name, text in report.render(results.read_results(results.FOLDER)).items():
        assert (manual.ROOT / name).read_text() == text


def test_every_claim_is_of_arms_that_run():
    names = [each.name for table in results.tables() for each in table.arms]
    assert len({results.result_path(results.FOLDER, name, 0) for name in names}) == len(names)
    page = report.render({name: arm(name, [n, n + 1, n + 3]) for n, name in enumerate(names)})
    assert "not run" not in page["benchmarks/study/README.md"]
    assert page["docs/images/results.svg"].count("<circle") == sum(
        map(len, claims.QUESTIONS.values())
    )


@pytest.mark.parametrize(
    ("scores", "weights", "verdict"),
    [
        ([20, 21, 22], "a", "holds"),
        ([0, 2, 4], "a", "does not hold"),
        ([0, 10, 20], "a", "cannot tell"),
        ([1, 3.1, 4.9], "a", "does not hold"),
        ([1, 3.1, 4.9], "b", "holds, but is small"),
        ([0, 2, 4], "b", "does not hold"),
    ],
)
def test_verdicts(scores, weights, verdict):
    claim = claims.Claim("", "a", "b", paper=(120, 100))
    finding = claims.measure(claim, {"a": arm("a", scores, weights), "b": arm("b", [0, 2, 4])})
    assert claims.verdict(claim, finding) == verdict


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [(-0.9, -0.1, "holds"), (-2, 2, "cannot tell"), (-3, -2, "does not hold")],
)
def test_verdicts_on_a_small_cost(low, high, verdict):
    finding = claims.Finding((0, 0), low, high, (3, 3))
    assert claims.verdict(claims.Claim("", "a", "b", slack=1), finding) == verdict


def test_the_results_are_of_the_present_settings(tmp_path):
    found = results.read_results(results.FOLDER)
    for table in results.tables():
        if done := [r.seed for each in table.arms for r in found.get(each.name, ())]:
            (plan,) = make_plans(table, None, [], sorted(set(done)), tmp_path)
            for group in plan.groups:
                planned = {results.fingerprint(each.settings) for each in group.runs}
                assert {result.settings for result in found.get(group.name, ())} <= planned


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_is_a_setting_that_won(preset):
    found = results.read_results(results.FOLDER)
    settings = results.fingerprint(resolve(load_config("study", PRESETS[preset])))
    (name,) = (name for name, (first, *_) in found.items() if first.settings == settings)
    claim = claims.Claim("", name, claims.MEDIC, metric=results.VALIDATION)
    assert claims.verdict(claim, claims.measure(claim, found)) == "holds"


def test_a_result_of_other_settings_is_refused(tmp_path):
    arm("DIRL", [1])[0].write(tmp_path)
    with pytest.raises(UserError, match="other settings"):
        run.complete(make_plans(results.tables()[0], None, [], [0], tmp_path), tmp_path)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
@pytest.mark.slow
def test_each_worker_keeps_to_one_core():
    cores = os.sched_getaffinity(0)
    assert [len(own) for own in run.map_on_cores(os.sched_getaffinity, [0, 0, 0])] == [1, 1, 1]
    assert os.sched_getaffinity(0) == cores


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
@pytest.mark.slow
def test_an_interrupted_worker_takes_no_further_task():
    with pytest.raises((BrokenExecutor, KeyboardInterrupt)) as raised:
        run.map_on_cores(_interrupt, [signal.SIGINT])
    assert isinstance(raised.value, BrokenExecutor)


def _interrupt(number):
    signal.default_int_handler(number, None)


def test_the_interval_covers_the_true_lead_as_often_as_it_says():
    rng, claim = np.random.default_rng(0), claims.Claim("", "a", "b")
    draws = (
        {"a": arm("a", rng.normal(2, 3, 5)), "b": arm("b", rng.normal(0, 1, 3))} for _ in range(400)
    )
    covered = [(f := claims.measure(claim, found)).low < 2 < f.high for found in draws]
    assert 0.92 < np.mean(covered) < 0.98


def test_the_readme_quotes_the_result_files():
    found = results.read_results(results.FOLDER)
    every = [claim for asked in claims.QUESTIONS.values() for claim in asked]
    verdicts = [claims.verdict(claim, claims.measure(claim, found)) for claim in every]
    cider = {
        name: statistics.fmean(result.scores["CIDEr"] for result in found[name])
        for name in ("SCORER", claims.MEDIC, "best")
    }
    readme = " ".join((ROOT / "README.md").read_text(encoding="utf-8").split())
    for quote in (
        f"Of {len(every)} comparisons, {verdicts.count('cannot tell')} are inconclusive",
        f"and {verdicts.count('does not hold')} do not",
        f"SCORER ({cider['SCORER']:.1f}) beats DIRL with MEDIC ({cider[claims.MEDIC]:.1f})",
        f"{cider['best']:.0f} CIDEr (three seeds) against {cider[claims.MEDIC]:.0f} (five)",
    ):
        assert quote in readme

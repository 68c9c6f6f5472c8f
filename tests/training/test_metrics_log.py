import json

from medic_jax.training.metrics_log import validations_since_best


def test_a_tie_is_no_improvement(tmp_path):
    scores = [1.0, 5.0, 5.0, 2.0, 5.0, 9.0]
    lines = [{"step": step, "validation_CIDEr": score} for step, score in enumerate(scores, 1)]
    (log := tmp_path / "metrics.jsonl").write_text("".join(f"{json.dumps(x)}\n" for x in lines))
    assert [validations_since_best(log, step) for step in range(7)] == [0, 0, 0, 1, 2, 3, 0]

"""The pairs and the scoring of the learning curve. Nothing is trained here."""

from benchmarks import learning_curve as curve
from medic_jax.datasets.manifest import read_manifest


def test_true_captions_score_full_marks_and_other_objects_do_not(tmp_path):
    truths = curve.write_pairs(tmp_path / "images", 3, seed=0)
    entries = read_manifest(curve.write_manifest(tmp_path / "m.csv", truths), needs_captions=True)
    assert all(path.is_file() for entry in entries for path in entry.paths)

    def scores(captions):
        nouns = ["van", *(noun for row in truths for noun in row["nouns"])]
        records = [
            {"caption": text, "changed": entry.type != "no_change", "change_type": entry.type}
            for entry, text in zip(entries, captions, strict=True)
        ]
        return list(curve.score(truths, [curve.with_object(x, nouns) for x in records]).values())

    captions = [entry.captions[0] for entry in entries]
    assert scores(captions) == [(100, 3), *[(100, 2)] * 3]
    wrong = [f"a van and {captions[0]}", *captions[1:]]
    assert scores(wrong) == [(100, 3), (100, 2), (50, 2), (50, 2)]

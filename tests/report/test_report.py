import dataclasses
import statistics
from xml.etree import ElementTree

import jax
import numpy as np
import pytest

from medic_jax.decoding.inspection import word_maps
from medic_jax.errors import UserError
from medic_jax.report import (
    Figures,
    charts,
    close_up,
    experts,
    gallery,
    write_comparison,
    write_report,
)
from medic_jax.report.inspection import inspect_run
from medic_jax.report.verdicts import judge
from medic_jax.text.taxonomy import Taxonomy
from tests.support import tiny
from tests.support.scored_runs import gallery_of, log_training, scored_run, text_of, with_pairs


@pytest.fixture
def scored(tmp_path):
    return scored_run(tmp_path, 18)


def test_the_report_gives_the_runs_figures(scored):
    results = scored.results["test"]
    results["baseline"] = {"scores": {"CIDEr": 12.34, "METEOR": None}}
    log_training(scored)
    path = write_report(scored)
    text = text_of(path)
    assert path == scored.run.path / "report.html"
    assert f"DIRL + MEDIC {results['exact_match']:.1f} {results['scores']['CIDEr']:.1f}" in text
    assert "Nearest training pair \N{EN DASH} 12.3" in text
    assert "move 3 33.3 same references" in text
    assert f"{results['routing']['type']['accuracy']:.1f}% right" in text
    assert "color 0 3 0 0 0 0 texture 0 3 0 0 0 0" in text  # Rows are the true types.
    assert "Validation CIDEr" in text
    assert "All 18 pairs have pictures" in text


def test_the_verdicts_agree_with_the_results(scored):
    verdicts, results = judge(scored.captioned), scored.results["test"]
    for field, expected in [
        ("cider", results["scores"]["CIDEr"]),
        ("caption_right", results["type_accuracy"] / 100),
        ("router_right", results["router_type_accuracy"] / 100),
    ]:
        assert statistics.fmean(getattr(v, field) for v in verdicts) == pytest.approx(expected)


def test_the_inspection_shows_what_the_model_computes(scored):
    rows = list(range(17, -1, -1))  # Two batches, the second padded.
    seen, trained = inspect_run(scored, rows), scored.trained
    records = [scored.captioned.records[row] for row in rows]
    tokens = np.stack(
        [tiny.SPEC.vocabulary.encode(scored.captioned.predictions[row].caption, 7) for row in rows]
    )
    before = scored.features.read([record.before for record in records])
    after = scored.features.read([record.after for record in records])
    batch = tiny.batch([0] * 18)._replace(before=before, after=after, tokens=tokens)
    apply = jax.jit(
        lambda batch: trained.model.apply({"params": trained.params}, batch, train=False)
    )
    passed = jax.device_get(apply(batch))

    logits = passed.medic.routing.change_logits
    assert seen.change_map.shape == seen.attention_map.shape == (18, 2, 3)
    np.testing.assert_allclose(seen.change_map.mean((1, 2)), logits[:, 1] - logits[:, 0], atol=1e-4)
    np.testing.assert_allclose(seen.embedding, passed.medic.feature.mean((1, 2)), atol=1e-5)
    np.testing.assert_allclose(
        seen.addresses[:, 2], passed.medic.readout.addresses[2].mean(1), atol=1e-5
    )
    for place, words in enumerate(np.sum(tokens != 0, 1) - 1):
        expected = passed.decoding.attention[place, :words].mean(0)
        np.testing.assert_allclose(seen.attention_map[place].ravel(), expected, atol=1e-5)
    # The first position sees only the start token, and writes the first word.
    for caption in ("c a b", "a b c d e a"):  # The second has no room for an end token.
        words, maps = zip(*word_maps(seen, 3, caption, tiny.SPEC.vocabulary), strict=True)
        assert list(words) == caption.split()
        expected = passed.decoding.attention[3, : len(words)]
        np.testing.assert_allclose(np.reshape(maps, expected.shape), expected, atol=1e-5)


def test_every_plot_of_the_page_is_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(experts, "tsne", lambda embedding: [[0.1, 0.4]] * len(embedding))
    monkeypatch.setattr(experts, "MIN_SLOT_PAIRS", 3)
    scored = scored_run(tmp_path, 18)
    records = list(scored.captioned.records)
    records[0] = dataclasses.replace(records[0], id="../<a>\x01&")
    ids = [record.id for record in records[:16]]  # A whole batch, which is already compiled.
    log_training(scored := with_pairs(scored, records))
    page = write_report(scored, figures := Figures(tmp_path / "figures", "svg", ids)).read_text()

    texts = {p.stem: list(ElementTree.parse(p).getroot().itertext()) for p in figures.written}
    plots = [name for name in texts if not name.startswith("words_")]
    assert len(plots) == page.count("<svg") - page.count("<polyline") == 14
    assert {*figures.folder.iterdir()} == {*figures.written}
    assert "words_a" in texts
    assert {"caption loss", "step"} <= {*texts["loss_caption"]}
    assert {"color", "no change"} <= {*texts["tsne"]} & {*texts["confusion"]}
    assert not any("var(" in path.read_text() for path in figures.written)
    with pytest.raises(UserError, match="has no pair 'absent'"):
        write_report(scored, Figures(tmp_path, pairs=["absent"]))

    pdfs = Figures(tmp_path / "pdf")
    for name in ("a/b", "A b"):
        pdfs.add(name, (figures.folder / "tsne.svg").read_text())
    assert [path.name for path in pdfs.written] == ["a_b.pdf", "A_b_2.pdf"]
    assert b"/FontFile" in pdfs.written[0].read_bytes()


def test_a_model_without_medic_or_validation(tmp_path):
    scored = scored_run(tmp_path, 18, use_medic=False)
    log_training(scored, validate=False)
    path = write_report(scored)
    assert "Routing" not in text_of(path)
    assert "Nothing was validated" in text_of(path)
    assert list(gallery_of(path)["pair-0"]["pictures"]["maps"][0]) == ["before", "after", "decoder"]


@pytest.mark.parametrize(
    ("taxonomy", "present", "absent"),
    [
        (Taxonomy(("add",)), "Stage 1", "Stage 2"),
        (Taxonomy(("add", "drop"), has_no_change=False), "Stage 2", "Stage 1"),
    ],
)
def test_two_pairs_and_one_router(tmp_path, taxonomy, present, absent):
    path = write_report(scored_run(tmp_path, 2, taxonomy=taxonomy))
    text, maps = text_of(path), gallery_of(path)["pair-0"]["pictures"]["maps"][0]
    assert present in text
    assert absent not in text
    assert "With only 2 pairs" in text
    assert list(maps) == ["before", "after", "decoder"]


def test_pairs_of_unknown_type_without_references_or_scores(scored):
    records = [
        dataclasses.replace(record, captions=("",), caption_types=((),))
        for record in scored.captioned.records
    ]
    scored = with_pairs(scored, records)
    scored.results["test"] = scored.captioned.results(["CIDEr"])
    path = write_report(scored)
    assert "the routers cannot be judged" in text_of(path)
    assert "Every reference is empty" in text_of(path)
    assert {pair["answers"][0]["right"] for pair in gallery_of(path).values()} == {None}


def test_stored_features_get_heat_maps_and_no_images(tmp_path):
    scored = scored_run(tmp_path, 18, extractor={"stored": True})
    path = write_report(dataclasses.replace(scored, images=dict.fromkeys(scored.images, b"[]")))
    pictures = gallery_of(path)["pair-1"]["pictures"]
    assert (pictures["images"], list(pictures["maps"][0])) == ([], ["before", "after", "decoder"])


def test_without_rules_the_worst_cases_are_those_of_lowest_cider(tmp_path, monkeypatch):
    monkeypatch.setattr(close_up, "SAMPLE_PAIRS", 16)
    monkeypatch.setattr(close_up, "WORST_PAIRS", 12)
    path = write_report(scored_run(tmp_path, 48, labeller=""))
    ranked = sorted(gallery_of(path).values(), key=lambda pair: pair["answers"][0]["cider"])
    pictured = ["pictures" in pair for pair in ranked]
    assert all(pictured[:12])
    assert f"{sum(pictured)} of the 48 pairs have pictures" in text_of(path)
    assert "Caption right" not in text_of(path)


def test_8000_pairs_of_noise_stay_under_10_mb(tmp_path, monkeypatch):
    monkeypatch.setattr(experts, "tsne", lambda embedding: [[0.123, 0.456]] * len(embedding))
    scored = scored_run(tmp_path, 8000, image_size=(240, 320))
    log_training(scored, range(1, 5001))
    path = write_report(scored)
    pairs = gallery_of(path).values()
    assert len(pairs) == 8000
    assert f"{sum('pictures' in pair for pair in pairs)} of the 8,000 pairs" in text_of(path)
    assert gallery.PICTURE_BYTES < path.stat().st_size < 10_000_000


def test_pairs_that_do_not_fit_are_counted(scored, monkeypatch):
    monkeypatch.setattr(gallery, "TEXT_BYTES", 2000)
    path = write_report(scored)
    assert f"Only {len(gallery_of(path))} are listed" in text_of(path)


def test_a_comparison_matches_pairs_by_id(scored, tmp_path):
    captioned = scored.captioned
    backwards = with_pairs(scored, captioned.records[::-1], captioned.predictions[::-1])
    for pair in gallery_of(write_comparison(tmp_path / "c.html", scored, backwards)).values():
        assert pair["answers"][0] == pair["answers"][1]
        assert pair["pictures"]["maps"][0] == pair["pictures"]["maps"][1]
    others = [dataclasses.replace(record, captions=("other",)) for record in captioned.records]
    with pytest.raises(UserError, match="different pairs"):
        write_comparison(tmp_path / "c.html", scored, with_pairs(scored, others))


def test_a_comparison_computes_the_metrics_that_the_runs_did_not_store(scored, tmp_path):
    results = scored.results["test"] = scored.captioned.results(["CIDEr"])
    results["skipped"] = {"ROUGE-L": "It is off.", "SPICE": "It is off."}
    rouge = scored.captioned.results(["ROUGE-L"])["scores"]["ROUGE-L"]
    text = text_of(write_comparison(tmp_path / "c.html", scored, scored, metrics=["ROUGE-L"]))
    assert text.count(f"{results['scores']['CIDEr']:.1f} {rouge:.1f}") == 2
    assert "Not computed: SPICE. It is off." in text


def test_slots_are_told_apart_by_how_often_they_are_active():
    own = [[0.5, 0.4, 0.05, 0.05], [0.5, 0.1, 0.2, 0.2]] * 3
    addresses = np.array([[row, [0.25] * 4] for row in [*own, [0.1, 0.1, 0.1, 0.7]]])
    (expert,) = experts.slot_use(addresses, [("add",)] * 6 + [("drop",)], ("add", "drop"))
    assert [s.kind for s in expert.slots] == ["type-specific", "input-specific", "quiet", "quiet"]
    assert (expert.name, expert.slots[0].median, expert.slots[0].elsewhere) == ("add", 50, 10)


def test_tsne_keeps_clusters_apart_and_declines_identical_points():
    embedding = np.random.default_rng(0).normal(size=(30, 4)) + 50 * (np.arange(30) % 2)[:, None]
    places = np.array(experts.tsne(embedding))
    assert 0 <= places.min() < places.max() <= 1
    distances = np.linalg.norm(places[:, None] - places[None], axis=-1) + 9 * np.eye(30)
    assert (distances.argmin(1) % 2 == np.arange(30) % 2).all()
    assert experts.tsne(np.ones((30, 4))) == []


@pytest.mark.parametrize("values", [[0.0], [2e-8], [-0.3, 4.2], [-5.0], [50_000]])
def test_an_axis_holds_its_values_with_a_few_ticks(values):
    axis = charts.Axis.covering(values)
    assert all(0 <= axis.percent(value) <= 100 for value in values)
    assert 2 <= len({text for _, text in axis.ticks}) == len(axis.ticks) <= 8

"""Markers and the punctuation of other scripts, in scoring, labelling and training."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from medic_jax.evaluation.metrics import marker_warnings, score_captions
from medic_jax.labeling.rules import get_labeller
from medic_jax.text.cleaning import ascii_punctuation, drop_markers
from medic_jax.text.vocabulary import Vocabulary
from tests.support.cli import medic

PLAIN = {"1": "a shed was built by the pond", "2": "the red van has left the yard"}
REFERENCES = {"1": ["a shed was built beside the pond"], "2": ["a red van is gone from the yard"]}


@pytest.mark.parametrize(
    "form",
    [
        "<START> {} <END> <NULL> <NULL>",
        "<s>{}</s><pad><pad>",
        "[CLS] {} [SEP] [PAD]",
        "<|im_start|>{}<|im_end|>",
        "startseq {} endseq",
    ],
)
def test_markers_change_no_score_on_either_side_and_are_reported(form):
    marked = {key: form.format(text) for key, text in PLAIN.items()}
    references = {key: [form.format(text)] for key, (text,) in REFERENCES.items()}
    expected = score_captions(PLAIN, REFERENCES)
    assert score_captions(marked, REFERENCES) == score_captions(PLAIN, references) == expected
    (note,) = marker_warnings({"p.json": marked.values(), "r.json": PLAIN.values()})
    assert note.startswith("2 captions of p.json")
    assert get_labeller("clevr")(form.format("the red cube moved")) == ("move",)


def test_the_command_says_that_it_drops_them(tmp_path):
    (tmp_path / "p.json").write_text(
        json.dumps({k: f"<START> {x} <END>" for k, x in PLAIN.items()})
    )
    (tmp_path / "r.json").write_text(json.dumps(REFERENCES))
    files = f"--predictions={tmp_path / 'p.json'}", f"--references={tmp_path / 'r.json'}"
    assert "p.json hold markers" in medic("score", *files, "--metrics=BLEU").err


def test_the_unknown_word_is_no_marker():
    assert drop_markers("a <UNK> left <3") == "a <UNK> left <3"


@pytest.mark.parametrize(
    ("punctuated", "plain"),
    [
        ("左边新建\uff0c了「一栋」房子\uff01", "左边新建了一栋房子"),
        ("गाड़ी चली गई है अब।", "गाड़ी चली गई है अब"),
        ("تم فتح، البوابة اليوم هنا؟", "تم فتح البوابة اليوم هنا"),
        ("¿se fue el coche rojo? ¡sí!", "se fue el coche rojo sí"),
        ("„der Wagen“ isn\u2019t hier", "der wagen isn't hier"),
    ],
)
def test_any_scripts_punctuation_is_dropped_in_scoring(punctuated, plain):
    scores = score_captions({"1": punctuated}, {"1": [plain]}).scores
    assert (scores["BLEU-4"], scores["ROUGE-L"]) == pytest.approx((100, 100))


@given(st.text())
def test_no_letter_digit_or_ascii_is_lost_with_the_punctuation(text):
    cleaned = ascii_punctuation(text)
    assert list(filter(str.isalnum, cleaned)) == list(filter(str.isalnum, text))
    assert ascii_punctuation(cleaned) == cleaned
    assert cleaned == text or not text.isascii()


def test_a_new_vocabulary_cleans_captions_and_a_stored_one_keeps_its_rules():
    caption = "<START> गई अब। 房子\uff0c <END>"
    new = Vocabulary.from_captions([caption])
    assert new.decode(new.encode(caption, 12)) == "गई अब 房子\uff0c"
    assert Vocabulary.from_json(json.loads(json.dumps(new.to_json()))) == new
    old = Vocabulary.from_json({"words": ["<start>", "अब।"]})
    assert old.encode("<START> अब।", 4).tolist() == [2, 4, 5, 3]
    assert Vocabulary.from_captions(["a b"]).to_json() == {"words": ("a", "b")}

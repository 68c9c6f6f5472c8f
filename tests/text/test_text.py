import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from medic_jax.errors import UserError
from medic_jax.evaluation.metrics import score_captions
from medic_jax.io.files import read_json
from medic_jax.text.taxonomy import CLEVR, Taxonomy
from medic_jax.text.vocabulary import (
    END,
    PAD,
    SEPARATOR,
    START,
    UNKNOWN,
    Vocabulary,
    _clean,
    count_cut,
    split_sentences,
    split_words,
)


def test_words():
    assert split_words(" The  cube,\tmoved; did it?\n") == [
        "the",
        "cube",
        ",",
        "moved",
        ";",
        "did",
        "it",
    ]


@pytest.mark.parametrize("caption", ["It moved 2.5 m, past 1,000 cars.", "门被打开了。"])
def test_a_reference_that_is_learnt_by_heart_gets_full_marks(caption):
    vocabulary = Vocabulary.from_captions([caption])
    said = vocabulary.decode(vocabulary.encode(caption, 20))
    assert score_captions({"1": said}, {"1": [caption]}).scores["ROUGE-L"] == pytest.approx(100)


def test_ids_follow_the_special_ones_in_sorted_order():
    vocabulary = Vocabulary.from_captions(["the cube moved", "The ball."])
    assert len(vocabulary) == 8
    assert vocabulary.encode("the cone moved", 7).tolist() == [START, 7, UNKNOWN, 6, END, PAD, PAD]
    assert vocabulary.encode("the cube moved", 4).tolist() == [START, 7, 5, END]


def test_a_caption_cannot_spell_a_special_id():
    vocabulary = Vocabulary(("<end>", "<pad>"))
    assert vocabulary.encode("<end> <pad>", 4).tolist() == [START, 4, 5, END]


@given(st.text(), st.integers(3, 12))
def test_a_caption_survives_encoding_up_to_the_length(caption, length):
    vocabulary = Vocabulary.from_captions([caption])
    ids = vocabulary.encode(caption, length)
    assert ids.shape == (length,)
    assert np.sum(ids == END) == 1
    words = split_words(_clean(caption))
    assert vocabulary.decode(ids).replace(" ", "") == "".join(words[: length - 2])


def test_sentences_keep_one_stop_between_them():
    caption = ". The cube moved 2.5 m.. is the ball gone? "
    vocabulary = Vocabulary.from_captions([caption], sentences=True)
    said = vocabulary.decode(vocabulary.encode(caption, 12))
    assert (said, vocabulary.length(caption)) == ("the cube moved 2.5 m. is the ball gone", 12)
    assert (count_cut([caption], 11, sentences=True), count_cut([caption], 11)) == (1, 0)
    assert SEPARATOR not in Vocabulary.from_captions([caption]).words


@given(st.text() | st.text("ab12 .,?;门。"))
def test_stops_are_all_that_sentences_add_to_words(caption):
    tokens = split_sentences(caption)
    assert [token for token in tokens if token != SEPARATOR] == split_words(caption)
    assert SEPARATOR not in tokens[:1] + tokens[-1:]
    assert (SEPARATOR, SEPARATOR) not in itertools.pairwise(tokens)
    vocabulary = Vocabulary.from_captions([caption], sentences=True)
    said = vocabulary.decode(vocabulary.encode(caption, vocabulary.length(caption)))
    assert split_sentences(said) == split_sentences(_clean(caption))


@pytest.mark.parametrize(
    "caption", ["红色的球不见了", "赤い箱が動いた", "ลูกบอลหายไป", "猫 cat 不见了"]
)
def test_text_without_spaces_is_split_by_character_and_joined_again(caption):
    assert {len(word) for word in split_words(caption) if word != "cat"} == {1}
    vocabulary = Vocabulary.from_captions([caption])
    assert vocabulary.decode(vocabulary.encode(f"{caption}。", 20)) == caption


def test_real_captions_get_the_released_vocabularys_ids(real_data):
    released = read_json(real_data / "clevr-change/data/transformer_vocab.json")
    words = [word for word in released if not word.startswith("<")]
    vocabulary = Vocabulary.from_captions(reversed(words))
    assert [vocabulary.encode(word, 3)[1] for word in words] == [released[w] for w in words]


@pytest.mark.parametrize(
    ("spelling", "name"), [("No Change", "no_change"), ("material", "texture"), (" ADD ", "add")]
)
def test_type_names_as_people_spell_them(spelling, name):
    assert CLEVR.canonical(spelling) == name


def test_bad_types_are_named():
    with pytest.raises(UserError, match="Did you mean 'move'"):
        CLEVR.canonical("moved")
    with pytest.raises(ValueError, match="drop"):
        Taxonomy(("add",), asymmetric=("drop",))

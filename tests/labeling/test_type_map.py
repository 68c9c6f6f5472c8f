import collections
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from medic_jax.errors import UserError
from medic_jax.io.ids import id_key
from medic_jax.labeling.type_map import read_type_map
from medic_jax.text.taxonomy import CLEVR


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("types")

    def write_and_read(content, name=None):
        is_text = isinstance(content, str)
        path = folder / (name or ("types.csv" if is_text else "types.json"))
        path.write_text(content if is_text else json.dumps(content), encoding="utf-8")
        return read_type_map(path, CLEVR)

    return write_and_read


@given(st.integers(min_value=0))
def test_the_spellings_of_a_number_share_a_key(n):
    spellings = [n, f" {n} ", f"{n}.0", f"{n}.png", f"{n:06}.png", f"{n:06}.JPG"]
    assert {id_key(spelling) for spelling in spellings} == {str(n)}
    assert id_key(f"{n:06}.png_n") == id_key(f"{n}_n") == f"{n}_n"


def test_other_ids_stay_apart():
    ids = ["Reddit_7", "Zhopped_7", "Reddit.com_a", "Reddit.com_b", "7", "70", "7.5", "7_2", "-7"]
    assert [id_key(value) for value in ids] == ids


@pytest.mark.parametrize(
    "content",
    [
        {"material": ["000007.png"], "no change": ["000007.png_n"], "add": []},
        {"texture": 7, "no_change": "7_n"},
        {"7": "Texture", "7.png_n": "No Change", "8": None, "9": ""},
        {"7.png": ["material", "texture"], "007": "texture", "7_n": ["distractor"], "8": []},
        "id,type\n7,texture\n7.png_n,no_change\n8,\n",
        "Labels\n\nChange Type;Image ID\nMaterial;000007.png\n;\nno change;000007.png_n\n",
    ],
)
def test_every_layout_gives_the_same_map(read, content):
    assert read(content) == {"7": ("texture",), "7_n": ("no_change",)}


@pytest.mark.parametrize(
    "content",
    [
        {"move": [1], "add": [1]},
        {"1": ["move", "add"]},
        "id,type\n1,move\n1,add\n",
        'id,type\n1,"move, add"\n',
    ],
)
def test_several_types_keep_their_order(read, content):
    assert read(content) == {"1": ("move", "add")}


def test_json_is_recognised_under_another_name(read):
    assert read({"1": "add"}, "types.txt") == {"1": ("add",)}


def test_a_guessed_encoding_is_shown_once(tmp_path, caplog):
    (path := tmp_path / "types.csv").write_bytes("id,type\ndie Tür,add\n".encode("cp1252"))
    assert read_type_map(path, CLEVR) == {"die Tür": ("add",)}
    assert len(caplog.messages) == 1


def test_an_id_may_be_named_like_a_type(read):
    assert read({"add": ["move"], "b": ["drop"]}) == {"add": ("move",), "b": ("drop",)}


def test_the_real_clevr_change_map(real_data):
    types = read_type_map(real_data / "clevr-change/data/type_mapping.json", CLEVR)
    blocks = collections.Counter((int(key) // 8000, *names) for key, names in types.items())
    assert blocks == {
        (0, "color"): 7958,
        (1, "texture"): 7963,
        (2, "add"): 7966,
        (3, "drop"): 7961,
        (4, "move"): 7955,
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,type\n1,add\n2,mvoe\n", "row 3: Unknown change type 'mvoe'. Did you mean 'move'"),
        ("id,type\n,add\n", "row 2: the type 'add' has no id"),
        ("id,type\n1,add\n\n1,no change\n", "row 4: id '1' is both add and no_change"),
        ("id,type\n7.png,add\n7.jpg,drop\n", "row 3: '7.jpg' and '7.png' count as the same id"),
        ("id,type\n", "gives no pair a type"),
        ({}, "gives no pair a type"),
        ({"add": [1], "colr": [2]}, "key 'colr': Unknown change type 'colr'"),
        ({"1": "add", "2": 3}, "key '2': Unknown change type '3'"),
        ({"1": {"type": "add"}}, "key '1': .* is neither an id nor a type"),
        ({"add": [True]}, "key 'add': True is neither"),
        ({"add": [1.0, float("nan")]}, "key 'add': nan is neither"),
        ({"add": ["move"]}, "cannot tell the ids from the types"),
        ({"train": [1, 2]}, "names none of the types color, texture"),
        ([1, 2], "not a JSON object"),
    ],
)
def test_mistakes_name_the_file_and_place(read, content, message):
    with pytest.raises(UserError, match=rf"types\.(csv|json).*{message}"):
        read(content)


@given(st.dictionaries(st.integers(0, 10**6), st.sampled_from(CLEVR.names), min_size=1))
def test_any_map_is_read_back_from_each_layout(read, types):
    by_type = {name: [f"{n:06}.png" for n in types if types[n] == name] for name in CLEVR.names}
    table = "id\ttype\n" + "".join(f"{n}\t{name}\n" for n, name in types.items())
    expected = {str(n): (name,) for n, name in types.items()}
    assert read(types) == read(by_type) == read(table) == expected


WORDS = st.sampled_from(["add", "no change", "7", "07.png", "", " "])
VALUES = st.recursive(WORDS | st.none() | st.integers(), st.lists, max_leaves=3)


@given(st.dictionaries(WORDS, VALUES))
def test_any_json_is_read_or_explained(read, content):
    try:
        types = read(content)
    except UserError:
        return
    assert all(key and names and set(names) <= set(CLEVR.names) for key, names in types.items())

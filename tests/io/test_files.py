import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from medic_jax.errors import UserError
from medic_jax.io import files


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_json_in_any_usual_encoding(tmp_path, encoding):
    (path := tmp_path / "a.json").write_bytes('{"café":\r\n [1]}'.encode(encoding))
    assert files.read_json(path) == {"café": [1]}


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "not valid JSON"),
        (b'{"a": [1', "line 1 column 9"),
        (b"[" * 100_000, "not valid JSON"),
        (b'{"a": 1, "a": 2}', "'a' twice"),
        (b"\n<!DOCTYPE html><title>Sign in</title>", "web page"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "known encoding"),
    ],
    ids=["empty", "cut short", "too deep", "repeated key", "html", "binary"],
)
def test_bad_json_is_named(tmp_path, contents, cause):
    (path := tmp_path / "a.json").write_bytes(contents)
    with pytest.raises(UserError, match=f"a.json.*{cause}"):
        files.read_json(path)


WESTERN = [
    "la barrière est ouverte",
    "la città è cambiata",
    "però lì",
    "5 m² added",
    "it\u2019s",
    "Noël",
]


@pytest.mark.parametrize("rows_above", [0, 1000])
@pytest.mark.parametrize(
    ("encoding", "caption"),
    [
        *(("cp1252", caption) for caption in WESTERN),
        ("cp1250", "brána otevřena"),
        ("cp1251", "ворота открыты"),
        ("gbk", "左边新建了一栋房子"),
        ("cp932", "門が開いた"),
        ("cp949", "문이 열렸다"),
    ],
)
def test_other_encodings_are_detected_and_named(tmp_path, caplog, encoding, caption, rows_above):
    text = "before,after,caption\n" + "b.png,a.png,the van left\n" * rows_above
    (path := tmp_path / "a.csv").write_bytes(f"{text}b.png,a.png,{caption}\n".encode(encoding))
    assert files.read_text(path) == f"{text}b.png,a.png,{caption}\n"
    assert f"read as {encoding.replace('gbk', 'gb18030')}" in caplog.text


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")))
@example("BMW é")
@example("ID3 é")
@example('<meta charset="gbk"> é')
@example("+AGEAYgBj- ~{<:Ky~} é")
def test_utf8_is_never_taken_for_anything_else(tmp_path_factory, text):
    (path := tmp_path_factory.getbasetemp() / "any.txt").write_bytes(text.encode())
    assert files.read_text(path) == files.read_text(path, "gbk") == text


def test_a_named_encoding_is_used_or_refused(tmp_path):
    (path := tmp_path / "a.csv").write_bytes("barrière\n".encode() + b"caf\xe9\n")
    assert files.read_text(path, "cp437").endswith("cafΘ\n")
    for name, message in {"utf-8": "line 2 is not utf-8", "hex": "Unknown encoding"}.items():
        with pytest.raises(UserError, match=message):
            files.read_text(path, name)


def test_a_failed_write_keeps_the_old_file(tmp_path):
    files.write_text(path := tmp_path / "a.txt", "old")
    with pytest.raises(UnicodeEncodeError):
        files.write_text(path, "\ud800")
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("a.txt", "old")]


def test_work_that_the_disk_cannot_hold_is_refused(tmp_path):
    files.require_space(tmp_path, 1, "Extracting")
    with pytest.raises(UserError, match=r"Extracting needs .* MEDIC_CACHE_DIR"):
        files.require_space(tmp_path, 10**18, "Extracting")

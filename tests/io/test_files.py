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


def manifest(caption, rows_above=0):
    english = "b.png,a.png,the van left\n" * rows_above
    return f"before,after,caption\n{english}b.png,a.png,{caption}\n"


WESTERN = ["la barrière est ouverte", "die Tür wurde geöffnet", "5 m² added", "it\u2019s", "Noël"]


@pytest.mark.parametrize(
    ("encoding", "caption", "rows_above"),
    [
        *(("cp1252", caption, rows) for caption in WESTERN for rows in (0, 1000)),
        ("cp1250", "brána otevřena", 0),
        ("cp1251", "ворота открыты", 0),
        ("gbk", "左边新建了一栋房子", 0),
        ("cp932", "門が開いた", 0),
        ("cp949", "문이 열렸다", 0),
    ],
)
def test_other_encodings_are_detected_and_named(tmp_path, caplog, encoding, caption, rows_above):
    text = manifest(caption, rows_above)
    (path := tmp_path / "a.csv").write_bytes(text.encode(encoding))
    assert files.read_text(path) == text
    assert f"read as {encoding.replace('gbk', 'gb18030')}" in caplog.text


@pytest.mark.parametrize(
    ("encoding", "text"),
    [("cp1252", manifest("però lì")), ("gbk", manifest("左边新建了一栋房子", rows_above=1000))],
    ids=["short", "after much English"],
)
def test_a_doubtful_guess_is_shown_and_can_be_settled(tmp_path, caplog, encoding, text):
    (path := tmp_path / "a.csv").write_bytes(text.encode(encoding))
    assert files.read_text(path, encoding) == text
    assert not caplog.text
    guessed = files.read_text(path)
    assert repr(guessed.rstrip().rpartition(",")[2])[1:-1] in caplog.text
    assert "--encoding" in caplog.text


# chardet takes a few bytes of ASCII with a control character among them for binary data.
@given(
    st.text(st.characters(codec="utf-8", exclude_categories=["Cc"], exclude_characters="\ufeff"))
)
@example("BMW é")
@example("ID3 é")
@example("\x1b[31m é")
@example('<meta charset="gbk"> é')
@example("+AGEAYgBj- ~{<:Ky~} é")
def test_utf8_is_never_taken_for_anything_else(tmp_path_factory, text):
    (path := tmp_path_factory.getbasetemp() / "any.txt").write_bytes(text.encode())
    assert files.read_text(path) == files.read_text(path, "gbk") == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_unicode_overrides_a_named_encoding_however_late_it_shows(tmp_path, encoding):
    text = manifest("café", rows_above=20_000)
    (path := tmp_path / "a.csv").write_bytes(text.encode(encoding))
    assert files.read_text(path, "cp1252") == text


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

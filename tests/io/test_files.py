import pytest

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
        (b"\x81\x8d", "known encoding"),
    ],
    ids=["empty", "cut short", "too deep", "repeated key", "html", "binary"],
)
def test_bad_json_is_named(tmp_path, contents, cause):
    (path := tmp_path / "a.json").write_bytes(contents)
    with pytest.raises(UserError, match=f"a.json.*{cause}"):
        files.read_json(path)


def test_a_failed_write_keeps_the_old_file(tmp_path):
    files.write_text(path := tmp_path / "a.txt", "old")
    with pytest.raises(UnicodeEncodeError):
        files.write_text(path, "\ud800")
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("a.txt", "old")]


def test_work_that_the_disk_cannot_hold_is_refused(tmp_path):
    files.require_space(tmp_path, 1, "Extracting")
    with pytest.raises(UserError, match=r"Extracting needs .* MEDIC_CACHE_DIR"):
        files.require_space(tmp_path, 10**18, "Extracting")

import io
import os
import shutil
import tarfile
import zipfile

import pytest

from medic_jax.datasets import archives, layout
from medic_jax.errors import UserError
from tests.support.stand_ins import load, noise, pack, small_clevr_dc, write_files


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MEDIC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def write_archive(path, members):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, contents in members.items():
                archive.writestr(name, contents)
        return path
    with tarfile.open(path, "w" if path.suffix == ".tar" else "w:gz") as archive:
        for name, contents in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(contents)
            archive.addfile(member, io.BytesIO(contents))
    return path


def unpacked_files(cache):
    return [p.name for p in (cache / "unpacked").rglob("*") if p.is_file() and p.name != ".lock"]


def training(source):
    return load("clevr_dc", source).splits["train"].records


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tar.bz2", "a.tar.xz"])
def test_each_format_is_unpacked_once(tmp_path, name):
    archive = pack(write_files(tmp_path / "data", {"x/1.png": noise(1)}), tmp_path / name)
    file = archives.unpack(archive) / "data" / "x" / "1.png"
    assert file.read_bytes() == noise(1)
    stamp = archives.file_stamp(file)
    archives.unpack(archive)
    assert archives.file_stamp(file) == stamp


def test_a_changed_archive_replaces_the_old_one_even_at_the_same_size_and_time(tmp_path, cache):
    archive = write_archive(tmp_path / "a.tar", {"old.txt": b"1"})
    archives.unpack(archive)
    status = archive.stat()
    while archive.stat().st_ctime_ns == status.st_ctime_ns:
        write_archive(archive, {"new.txt": b"2"})
    os.utime(archive, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert archive.stat().st_size == status.st_size
    assert (archives.unpack(archive) / "new.txt").read_bytes() == b"2"
    assert unpacked_files(cache) == ["new.txt"]


def test_clevr_dc_as_two_archives_beside_its_json_files_and_those_in_another(tmp_path):
    source = small_clevr_dc(tmp_path / "download")
    expected = training(source)
    pack(source / "bef", source / "bef.tar.gz")
    shutil.make_archive(source / "aft", "zip", source / "aft")  # This one has no folder inside.
    shutil.rmtree(source / "aft")
    assert training(source) == expected
    assert training(pack(source, tmp_path / "all.zip")) == expected


def test_an_archive_beside_its_unpacked_copy_is_left_alone(tmp_path, cache):
    source = small_clevr_dc(tmp_path / "download")
    shutil.make_archive(source / "bef", "zip", source, "bef")
    assert len(training(source)) == 24
    assert not (cache / "unpacked").exists()


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
@pytest.mark.parametrize("member", ["../../../../out", "x\\..\\..\\..\\out", "{tmp}/out"])
def test_no_member_leaves_its_folder(tmp_path, name, member):
    archive = write_archive(tmp_path / name, {"ok": b"1", member.format(tmp=tmp_path): b"2"})
    with pytest.raises(UserError, match="points outside its folder"):
        archives.unpack(archive)
    assert not [path for path in tmp_path.rglob("*") if path.name in ("ok", "out")]


def test_a_link_is_not_made_so_nothing_is_written_through_it(tmp_path, caplog):
    (outside := tmp_path / "outside").mkdir()
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, str(outside)
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo("link/file"), io.BytesIO())
    assert (archives.unpack(tmp_path / "a.tar") / "link" / "file").is_file()
    assert list(outside.iterdir()) == []
    assert "are not unpacked: link" in caplog.text


@pytest.mark.parametrize("kind", [tarfile.LNKTYPE, tarfile.CHRTYPE, tarfile.FIFOTYPE])
def test_hard_links_and_devices_are_skipped(tmp_path, caplog, kind):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("file"), io.BytesIO())
        special = tarfile.TarInfo("special")
        special.type, special.linkname = kind, "file"
        archive.addfile(special)
    assert [path.name for path in archives.unpack(tmp_path / "a.tar").iterdir()] == ["file"]
    assert "are not unpacked: special" in caplog.text


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
def test_backslashes_separate_folders(tmp_path, name):
    archive = write_archive(tmp_path / name, {"x\\1.png": b"1"})
    assert (archives.unpack(archive) / "x" / "1.png").read_bytes() == b"1"


def test_a_sparse_member_cannot_understate_its_size(tmp_path, monkeypatch):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        member = tarfile.TarInfo("sparse")
        member.size = 4096
        member.pax_headers = {"GNU.sparse.map": "0,4096", "GNU.sparse.size": "1"}
        archive.addfile(member, io.BytesIO(bytes(4096)))
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(UserError, match="the limit"):
        archives.unpack(tmp_path / "a.tar")


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
@pytest.mark.parametrize(
    ("limit", "message"),
    [("MAX_MEMBERS", "over 1 files"), ("MAX_UNPACKED_BYTES", "GiB"), ("ANY_GROWTH_BYTES", "times")],
)
def test_limits(tmp_path, monkeypatch, cache, name, limit, message):
    archive = write_archive(tmp_path / name, {"a": b"", "b": bytes(2**20)})
    monkeypatch.setattr(archives, limit, 1)
    with pytest.raises(UserError, match=f"{message}.*the limit"):
        archives.unpack(archive)
    assert unpacked_files(cache) == []


def test_a_folder_of_many_archives_is_refused_before_any_is_opened(tmp_path):
    many = {f"{n}.zip": b"" for n in range(layout.MAX_ARCHIVES + 1)}
    with pytest.raises(UserError, match="archives, the limit"):
        training(write_files(tmp_path / "downloads", many))


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("a.zip", lambda data: b"<!DOCTYPE html><title>Virus scan warning", "is a web page"),
        ("a.zip", lambda data: data[: len(data) // 2], "truncated"),
        ("a.zip", lambda data: b"Rar!" + data, "not a zip or tar archive"),
        ("a.tar.gz", lambda data: b"", "not a zip or tar archive"),
        ("a.tar.gz", lambda data: data[: len(data) // 2], "truncated"),
        ("a.tar.gz", lambda data: data[:-8] + bytes(8), "damaged"),
    ],
)
def test_a_failed_download_is_named_and_leaves_nothing(tmp_path, cache, name, spoil, message):
    archive = write_archive(tmp_path / name, {f"{n}.png": noise(n) for n in range(40)})
    archive.write_bytes(spoil(archive.read_bytes()))
    with pytest.raises(UserError, match=f"{name} .*{message}"):
        archives.unpack(archive)
    assert unpacked_files(cache) == []


def test_what_a_killed_process_left_is_not_taken_for_the_contents(tmp_path, cache):
    archive = write_archive(tmp_path / "a.zip", {"whole": b"1"})
    finished = archives.unpack(archive).parent
    write_files(finished.rename(finished.with_name("incomplete")), {"a/half": b""})
    archives.unpack(archive)
    assert unpacked_files(cache) == ["whole"]

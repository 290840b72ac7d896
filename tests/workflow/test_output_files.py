"""`embed_file` writes atomically, and replaces only the files that it may."""

import errno
import stat
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from gpuclust.workflow import _embed_file, embed_file
from tests.workflow.data import write_input


def read_directory():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def call_before_analysis(monkeypatch, callback):
    analyze_vectors = _embed_file.analyze_vectors

    def call_and_analyze(*arguments):
        callback()
        return analyze_vectors(*arguments)

    monkeypatch.setattr(_embed_file, "analyze_vectors", call_and_analyze)


@pytest.mark.parametrize(
    ("output_path", "options", "message"),
    [
        ("old.parquet", {}, "old.parquet exists.*--overwrite"),
        ("out.parquet", {"plot_path": "old.png"}, "old.png exists.*--overwrite"),
        ("in.parquet", {"overwrite": True}, "is the input"),
        ("symbolic.parquet", {"overwrite": True}, "is the input"),
        ("hard.parquet", {"overwrite": True}, "is the input"),
        ("out.parquet", {"plot_path": "in.parquet", "overwrite": True}, "is the input"),
        ("directory.parquet", {"overwrite": True}, "not a regular file"),
        ("absent/out.parquet", {}, "Cannot write absent.out.parquet"),
        ("out.parquet", {"plot_path": "absent/map.png"}, "Cannot write absent.map.png"),
        ("out.csv", {}, r"suffix must be one of \.parquet"),
        ("out.parquet", {"plot_path": "out.parquet"}, r"suffix must be one of \.png"),
    ],
)
def test_invalid_output_path(forbid_analysis, output_path, options, message):
    write_input()
    Path("old.parquet").write_text("old")
    Path("old.png").write_text("old")
    Path("symbolic.parquet").symlink_to("in.parquet")
    Path("hard.parquet").hardlink_to("in.parquet")
    Path("directory.parquet").mkdir()
    expected = read_directory()
    with pytest.raises((OSError, ValueError), match=message):
        embed_file("in.parquet", output_path, **options)
    assert read_directory() == expected


def test_output_inside_the_input_directory(forbid_analysis):
    write_input()
    with pytest.raises(ValueError, match="inside the input"):
        embed_file(".", "out.parquet")


def test_overwrite_keeps_the_link_and_the_permissions():
    write_input()
    Path("private.parquet").touch(0o600)
    Path("out.parquet").symlink_to("private.parquet")
    embed_file("in.parquet", "out.parquet", overwrite=True)
    assert pq.read_table("private.parquet").num_rows == 90
    assert stat.S_IMODE(Path("private.parquet").stat().st_mode) == 0o600
    assert len(read_directory()) == 3


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space")])
def test_failed_write_changes_nothing(monkeypatch, error):
    def write_partially(file, *_):
        file.write(b"PAR1")
        raise error

    write_input()
    Path("out.parquet").write_text("old")
    expected = read_directory()
    monkeypatch.setattr(_embed_file, "write_parquet", write_partially)
    with pytest.raises(type(error)):
        embed_file("in.parquet", "out.parquet", overwrite=True)
    assert read_directory() == expected


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_file_created_during_the_run_is_kept(monkeypatch, has_hard_links):
    def reject_link(*_):
        raise PermissionError

    if not has_hard_links:
        monkeypatch.setattr(Path, "hardlink_to", reject_link)
    write_input()
    embed_file("in.parquet", "first.parquet")
    assert Path("first.parquet").stat().st_mode == Path("in.parquet").stat().st_mode
    expected = read_directory() | {Path("out.parquet"): b"other"}
    call_before_analysis(monkeypatch, lambda: Path("out.parquet").write_text("other"))
    with pytest.raises(FileExistsError):
        embed_file("in.parquet", "out.parquet")
    assert read_directory() == expected


def test_input_changed_during_the_run(monkeypatch):
    write_input()
    call_before_analysis(monkeypatch, lambda: write_input(text=["other"] * 90))
    with pytest.raises(RuntimeError, match="changed while it was in use"):
        embed_file("in.parquet", "out.parquet")
    assert not Path("out.parquet").exists()

"""python -m gpuclust."""

import io
import re
import sys
from pathlib import Path

import pytest

from gpuclust.__main__ import main
from gpuclust._commands import families, info, warmup
from gpuclust.workflow import embed_file
from tests.support.gpu_fixtures import uses_real_gpu
from tests.workflow.data import write_input

EMBED_ARGUMENTS = ["embed", "in.parquet", "--output", "out.parquet"]


@pytest.fixture
def embed_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_input(text=["café", "tennis", "comet"] * 30)


def test_embed_equals_the_python_call(embed_input, device, capsys, monkeypatch):
    monkeypatch.setenv("GPUCLUST_DEVICE", "cpu")
    options = "--column vector --text-column text --plot map.png --metric euclidean --seed 5"
    options += f" --duplicate-threshold 3.5 --prefix a_ --device {device}"
    assert main([*EMBED_ARGUMENTS, *options.split()]) == 0
    summary, progress = capsys.readouterr()
    assert re.search(f"90 vectors of length 16 on {device}.*out.parquet and map.png", summary, re.S)
    assert re.search("Reading.*Epochs.*Clusters.*Keywords", progress, re.S)
    assert Path("map.png").read_bytes().startswith(b"\x89PNG")
    keywords = {"metric": "euclidean", "duplicate_threshold": 3.5, "prefix": "a_", "device": device}
    embed_file("in.parquet", "expected.parquet", text_column="text", random_state=5, **keywords)
    assert Path("out.parquet").read_bytes() == Path("expected.parquet").read_bytes()


def test_embed_quiet_and_overwrite(embed_input, capsys):
    assert main([*EMBED_ARGUMENTS, "--quiet"]) == 0
    assert capsys.readouterr() == ("", "")
    assert main(EMBED_ARGUMENTS) == 1
    assert re.fullmatch(r"gpuclust embed: error: out.parquet exists.*\n", capsys.readouterr().err)
    assert main([*EMBED_ARGUMENTS, "--overwrite"]) == 0


def test_embed_summary_on_an_ascii_stream(embed_input, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert main([*EMBED_ARGUMENTS, "--text-column", "text"]) == 0
    assert rb"caf\xe9" in sys.stdout.buffer.getvalue()


@pytest.mark.parametrize(
    ("dependency", "package", "extra"),
    [("pyarrow", "workflow", "parquet"), ("matplotlib", "plot", "plot")],
)
def test_embed_names_a_missing_extra(embed_input, capsys, monkeypatch, dependency, package, extra):
    monkeypatch.setitem(sys.modules, dependency, None)
    monkeypatch.delitem(sys.modules, f"gpuclust.{package}", raising=False)
    assert main([*EMBED_ARGUMENTS, "--plot", "map.png"]) == 1
    assert f"its {extra} extra" in capsys.readouterr().err
    assert not Path("out.parquet").exists()


def test_demo(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    assert main(["demo", "--out", str(tmp_path / "map.png")]) == 0
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")
    printed = capsys.readouterr().out
    assert "on cpu" in printed
    assert float(re.search(r"purity (\S+)", printed)[1]) > 0.96
    assert 8 <= int(re.search(r"finds (\d+) clusters", printed)[1]) <= 13
    assert float(re.search(r"ARI ([\d.]+)", printed)[1]) > 0.75
    with pytest.raises(SystemExit, match="Cannot write"):
        main(["demo", "--out", str(tmp_path / "absent" / "map.png")])


@pytest.mark.skipif(uses_real_gpu(), reason="needs a machine with no GPU")
def test_info_reports_why_there_is_no_gpu(capsys):
    assert main(["info"]) == 0
    assert re.search(
        r"numba \d.*lanes.*GPU: none usable, because \w", capsys.readouterr().out, re.S
    )


QUICK = {"sparse neighbors", "PCA", "linkage", "MDS", "imputation"}


@pytest.mark.parametrize(
    "family",
    [
        pytest.param(family, id=family.name, marks=() if family.name in QUICK else pytest.mark.full)
        for family in families.FAMILIES
    ],
)
def test_info_checks_each_family(cuda, capsys, monkeypatch, family):
    monkeypatch.setattr(info, "FAMILIES", [family])
    assert main(["info"]) == 0, capsys.readouterr().out
    assert f"{family.name}: agrees with the CPU" in capsys.readouterr().out


def test_info_reports_a_wrong_kernel(cuda, capsys, monkeypatch):
    monkeypatch.setattr(info, "FAMILIES", families.FAMILIES[:1])
    monkeypatch.setattr(info, "_N_SAMPLES", 300)
    monkeypatch.setattr("gpuclust_kernels.backends.cuda.target.TILE_QUERIES", 64)
    assert main(["info"]) == 1
    assert "exact neighbors: FAILED" in capsys.readouterr().out


def test_warmup_runs_both_precisions(capsys, monkeypatch):
    seen = []
    monkeypatch.setattr(
        warmup, "FAMILIES", [families.Family("probe", lambda X: seen.append(X.dtype))]
    )
    assert main(["warmup"]) == 0
    assert seen == ["f4", "f8"]
    assert "probe" in capsys.readouterr().out

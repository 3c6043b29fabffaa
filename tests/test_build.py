"""What the build makes of an nvcc, with a script in its place."""

import importlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
CARDS_OF_11 = "sm_75 sm_80 sm_86 sm_89 sm_90"
CARDS_OF_12_8 = f"{CARDS_OF_11} sm_100 sm_101 sm_120"
REFUSAL = "echo 'host_config.h:143:2: error: #error -- unsupported GNU version!' >&2; exit 1"


@pytest.fixture
def libraries(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts/build")
    for name in ("GRIDOOD_CUDA", "TORCH_CUDA_ARCH_LIST"):
        monkeypatch.delenv(name, raising=False)
    return importlib.import_module("libraries")


@pytest.fixture
def nvcc(tmp_path, monkeypatch):
    def write(release="12.8", cards=CARDS_OF_12_8, compiling="true"):
        path = tmp_path / "bin/nvcc"
        path.parent.mkdir()
        path.write_text(
            f"#!/bin/sh\ncase $1 in --version) echo 'tools, release {release}, V';;\n"
            f"--list-gpu-code) echo {cards};;\n*) {compiling};; esac\n"
        )
        path.chmod(0o755)
        monkeypatch.setenv("CUDA_HOME", str(tmp_path))
        return str(path)

    return write


@pytest.mark.parametrize(
    ("cards", "asked", "built"),
    [
        (CARDS_OF_12_8, "", "80;90-real;100-real;120-real"),
        (CARDS_OF_11, "", "80;90-real"),
        (CARDS_OF_11, "5.2 7.5 8.6 9.0a", "86-real;90a-real"),
        (CARDS_OF_11, "8.0;9.0;12.0+PTX", "80-real;90"),
    ],
)
def test_the_build_covers_what_nvcc_can(libraries, nvcc, monkeypatch, cards, asked, built):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", asked)
    assert libraries.toolchain.cuda_architectures(nvcc(cards=cards)) == built


@pytest.mark.parametrize(
    ("compiler", "cause"),
    [
        ({"release": "11.5"}, "is release 11.5: set CUDA_HOME to a toolkit of 11.8 or newer"),
        ({"release": "?"}, "does not run"),
        ({"cards": "sm_75"}, "names no GPU from 8.0 on"),
        ({"compiling": REFUSAL}, "unsupported GNU version!): set CUDAHOSTCXX"),
        ({}, "nvcc failed: `pip install -v`"),
    ],
)
def test_an_nvcc_that_cannot_serve_leaves_the_cpu_library_and_the_cure(
    libraries, nvcc, monkeypatch, tmp_path, compiler, cause
):
    nvcc(**compiler)
    calls = []

    def cmake(*arguments):
        calls.extend(arguments)
        return "-DGRIDOOD_CUDA=ON" not in arguments

    monkeypatch.setattr(libraries, "_cmake", cmake)
    target = tmp_path / "lib"
    target.mkdir()
    libraries.install(ROOT, tmp_path, target)
    assert {"-DGRIDOOD_CUDA=OFF", "--install"} <= set(calls)
    assert cause in (target / "why-no-cuda.txt").read_text()

    monkeypatch.setenv("GRIDOOD_CUDA", "1")
    with pytest.raises(SystemExit, match="GRIDOOD_CUDA=1 is set, but") as stop:
        libraries.install(ROOT, tmp_path, target)
    assert cause in str(stop.value)


def test_a_sound_nvcc_leaves_no_such_note(libraries, nvcc, monkeypatch, tmp_path):
    nvcc(release="11.8")
    calls = []
    monkeypatch.setattr(libraries, "_cmake", lambda *arguments: calls.extend(arguments) or True)
    target = tmp_path / "lib"
    target.mkdir()
    (target / "why-no-cuda.txt").write_text("from an earlier build")
    libraries.install(ROOT, tmp_path, target)
    assert "-DCMAKE_CUDA_ARCHITECTURES=80;90-real;100-real;120-real" in calls
    assert not any(target.iterdir())

"""nvcc's own PTX and host code for every kernel instance, against the driver's oracles."""

import os
import re
import runpy
import shutil
from pathlib import Path

import pytest

pytestmark = [pytest.mark.emulator, pytest.mark.slow]


@pytest.fixture(scope="module")
def nvcc():
    """The one that the build would use."""
    toolchain = runpy.run_path(str(Path(__file__).parents[2] / "scripts/build/toolchain.py"))
    found = toolchain["nvcc"]()  # Under GRIDOOD_CUDA=1, it is an error to find none.
    if not found:
        pytest.skip("there is no nvcc, or GRIDOOD_CUDA=0 is set")
    if os.environ.get("GRIDOOD_CUDA") != "1" and (error := toolchain["nvcc_error"](found)):
        pytest.skip(error)
    return found


def test_every_kernel_instance_runs_and_is_right(build, run_cases, nvcc):
    result = run_cases(build.ptx_driver(nvcc))
    assert result.returncode == 0, result.stderr
    assert re.search(r"^(\d+) of \1 kernel instances ran$", result.stdout, re.MULTILINE)


def test_an_instance_that_never_ran_fails_by_name(build, run_cases, nvcc):
    # These cases update in float32 alone, or check launches without running a block.
    result = run_cases(build.ptx_driver(nvcc), "brief/leabra", "card/launch_limits")
    assert result.returncode != 0
    assert "passed brief/leabra" in result.stdout
    unrun = re.findall(r"^never ran: .*?(\w+<.*?>)\(", result.stderr, re.MULTILINE)
    assert "leabra_update_weights<double>" in unrun
    assert "leabra_update_weights<float>" not in unrun
    assert "logdet_blocked_update<float>" in unrun


def test_a_fault_that_only_nvcc_compiles_is_caught(build, run_cases, nvcc, tmp_path):
    sources = shutil.copytree(build.SOURCES, tmp_path / "csrc")
    file = sources / "leabra_update/cuda.cu"
    fault = "#ifdef __CUDA_ARCH__\n#define __shfl_xor_sync(lanes, value, mask) (value)\n#endif\n"
    file.write_text(fault + file.read_text())
    result = run_cases(build.ptx_driver(nvcc, sources), "leabra/update")
    assert result.returncode != 0
    assert re.search("FAILED leabra_update .* is .*, not ", result.stderr), result.stderr


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("dp4a.u32.u32 %r0, %r1, %r1, %r1", "unknown instruction dp4a"),
        ("add.cc.u32 %r0, %r1, 1", "unknown modifier .cc"),
        ("cvt.rna.tf32.f32 %r0, %r1", "unknown type .tf32"),
        ("mov.u32 %r0, %clock", "unknown operand %clock"),
        ("bar.sync 1, 64", "a barrier for part of a block"),
        (".shared .align 4 .b8 tile[64]", "unknown declaration"),
    ],
)
def test_unknown_ptx_is_an_error_that_quotes_it(build, tmp_path, statement, error):
    ptx = tmp_path / "kernel.ptx"
    ptx.write_text(f".entry kernel(\n)\n{{\n.reg .b32 %r<2>;\n\n{statement};\nret;\n}}\n")
    with pytest.raises(RuntimeError, match=re.escape(f"line 6: {error} in `{statement}`")):
        build.ptx_object(ptx)

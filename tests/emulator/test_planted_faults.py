"""The emulator's tests can fail: each fault is patched into a copy of the source, and caught."""

import re
import shutil
from dataclasses import dataclass

import pytest

pytestmark = [pytest.mark.emulator, pytest.mark.slow]

RACE = "ThreadSanitizer: data race"
# grid_code's faults are shown in float32, so three quarters of its instances need not be compiled.
GRID_LAUNCHERS = {
    "grid_code/forward.cuh": "grid_code/cuda_forward.cu",
    "grid_code/backward.cuh": "grid_code/cuda_backward.cu",
}
FLOAT32_ALONE = "[](Dtype type, auto body) { type == Dtype::float32 ? body(0.0f) : abort(); }("


@dataclass
class Fault:
    file: str
    right: str
    wrong: str
    cases: str
    report: str  # A pattern.


FAULTS = {
    "forward drops a barrier": Fault(
        "grid_code/forward.cuh",
        "__syncthreads();  // The angles may be overwritten.",
        "",
        "brief/grid_code_forward",
        RACE,
    ),
    "forward wraps at 32 bits": Fault(
        "grid_code/forward.cuh",
        "int64_t offset = (first + lane)",
        "uint32_t offset = (first + lane)",
        "card/huge/grid_code",
        "FAILED .* the last code",
    ),
    "backward blocks share a sum": Fault(
        "grid_code/backward.cuh",
        "(span_ * in_.bands + first_band_ + b)",
        "(first_band_ + b)",
        "brief/grid_code_backward",
        RACE,
    ),
    "backward reads one point too many": Fault(
        "grid_code/backward.cuh",
        "if (point + 1 < points_)",
        "if (point < points_)",
        "brief/grid_code_backward",
        "heap-buffer-overflow",
    ),
    "logdet drops a barrier": Fault(
        "logdet/sweep.cuh", "__syncthreads();  // u and v are ready.", "", "brief/logdet", RACE
    ),
    "logdet divides inexactly": Fault(
        "logdet/sweep.cuh",
        "return fma(fma(-guess, pivot_, dividend), inverse_, guess);",
        "return guess;",
        "brief/logdet_small",
        r"FAILED .* info\[10\]",
    ),
    "logdet leaves before a barrier": Fault(
        "logdet/fused.cuh",
        "  const int side =",
        "  if (!working) return;\n  const int side =",
        "brief/logdet_small",
        "diverge at a barrier",
    ),
    "greedy_map reuses its ballot": Fault(
        "greedy_map/ballot.cuh", "by_warp[round++ % 2]", "by_warp[0]", "brief/greedy_map", RACE
    ),
    "greedy_map is one row short of shared memory": Fault(
        "greedy_map/select.cuh",
        "(args.picks + 1) * args.size",
        "args.picks * args.size",
        "greedy_map/sizes",
        "heap-buffer-overflow",
    ),
    "greedy_map writes a gain one place early": Fault(
        "greedy_map/ballot.cuh",
        "gains[step] = -INFINITY",
        "gains[step - 1] = -INFINITY",
        "greedy_map/ties",
        "FAILED .* gains",
    ),
    "greedy_map overrates the card": Fault(
        "greedy_map/cuda.cu",
        "with_state <= shared_memory_limit()",
        "with_state <= 227 * 1024",
        "card/launch_limits",
        "too much shared memory",
    ),
    "greedy_select forgets what its heats left out": Fault(
        "greedy_select/rounds.cuh",
        "g < list.bounds()",
        "g < list.groups",
        "greedy_select/heats",
        "FAILED .* the best pick",
    ),
    "greedy_select sorts in one array": Fault(
        "greedy_select/ranking.cuh", " + turn * blockDim.x", "", "brief/greedy_select", RACE
    ),
    "greedy_select wraps at 32 bits": Fault(
        "greedy_select/features.cuh",
        "{data + (row * count + (i - given)) * dims,",
        "{data + uint32_t((row * count + (i - given)) * dims),",
        "card/huge/greedy_select",
        "FAILED .* the last picks",
    ),
}


def patch(file, right, wrong):
    text = file.read_text()
    assert text.count(right) == 1, "the source has changed, so move the fault"
    file.write_text(text.replace(right, wrong))


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_fault_is_caught(build, run_cases, tmp_path, fault):
    sources = shutil.copytree(build.SOURCES, tmp_path / "csrc")
    patch(sources / fault.file, fault.right, fault.wrong)
    if launcher := GRID_LAUNCHERS.get(fault.file):
        patch(sources / launcher, "with_code_type(", FLOAT32_ALONE)

    sanitizer = "thread" if fault.report == RACE else "address"
    result = run_cases(build.emulator_driver(sanitizer, sources), fault.cases)
    assert result.returncode != 0
    assert re.search(fault.report, result.stderr), result.stderr

"""Every kernel against the driver's oracles, under the sanitizers."""

import pytest

pytestmark = [pytest.mark.emulator, pytest.mark.slow]

OPS = ["grid_code/forward", "grid_code/backward", "logdet/small", "logdet/large", "greedy_map"]
OPS += ["greedy_select", "leabra", "lstm", "rotary"]


@pytest.mark.parametrize("cases", [*OPS, "brief", "card"])
def test_cuda_kernels_are_right_and_stay_in_bounds(build, run_cases, cases):
    result = run_cases(build.emulator_driver("address"), cases)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    "cases",
    [
        "brief/grid_code",
        "brief/logdet",
        "brief/greedy_map",
        "brief/greedy_select",
        "brief/leabra",
        "brief/lstm",
        "brief/rotary",
        "card/greedy_workspace",
        "card/greedy_spread",
        "card/greedy_select_rounds",
        "card/settle_workspace",
    ],
)
def test_cuda_kernels_have_no_races(build, run_cases, cases):
    result = run_cases(build.emulator_driver("thread"), cases)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("cases", [*OPS, "cpu_only"])
@pytest.mark.parametrize("vector_bytes", [16, 32, 64])
def test_cpu_kernels_are_right_and_stay_in_bounds(build, run_cases, vector_bytes, cases):
    result = run_cases(build.cpu_driver(vector_bytes), cases)
    assert result.returncode == 0, result.stderr

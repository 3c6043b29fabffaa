"""Finds NVIDIA's tools, and spells their command lines."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

OUR_KERNELS = (
    "regex:^(grid_code|logdet|greedy_(map|select)|kwta_settle|leabra_update|lstm_step|rotary)_"
)
# What the tools print when the machine, rather than the program, stops them.
REFUSALS = (
    "Device not supported",
    "ERR_NVGPUCTRPERM",
    "Failed to initialize the profiler",
    "failed to connect to the CUDA driver",
    "Profiling is not supported",
    "terminated before first instrumented API call",
)


def find(tool: str) -> str | None:
    """The tool on the PATH, or else in the CUDA toolkit."""
    toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    return shutil.which(tool) or shutil.which(f"{toolkit}/bin/{tool}")


def _literal(path: Path) -> str:
    return str(path).replace("%", "%%")  # Both profilers expand % in the name of a report.


def nsys_profile(report: Path, program: Sequence[str], *, after_warm_up: bool) -> list[str]:
    capture = ["--capture-range=cudaProfilerApi", "--capture-range-end=stop"]
    return [
        *("profile", "--trace=cuda,nvtx", "--sample=none", "--cpuctxsw=none"),
        "--cuda-graph-trace=node",  # Or the kernels of every replayed step are left out.
        *(capture if after_warm_up else []),
        f"--output={_literal(report)}",
        *program,
    ]


def nsys_summary(report: Path) -> list[str]:
    return ["stats", "--report=nvtx_sum,nvtx_gpu_proj_sum,cuda_gpu_kern_sum", str(report)]


def ncu_profile(
    report: Path, program: Sequence[str], *, after_warm_up: bool, launches: int, sections: str
) -> list[str]:
    return [
        *("--clock-control", "none"),  # The card may be shared, so its clocks are left alone.
        *("--set", sections, "--import-source", "yes", "--nvtx"),
        *("--graph-profiling", "node"),  # The kernels of a replayed step, one by one.
        *("--kernel-name", OUR_KERNELS, "--launch-count", str(launches)),
        *("--profile-from-start", "off" if after_warm_up else "on"),
        *("--export", _literal(report)),
        *program,
    ]


def ncu_summary(report: Path) -> list[str]:
    return ["--import", str(report), "--page", "details", "--print-summary", "per-kernel"]


def sanitize(check: str, program: Sequence[str]) -> list[str]:
    return [
        *("--tool", check, "--error-exitcode", "1", "--kernel-name", "kns=gridood"),
        # torch probes the driver with calls that may fail, and the launchers check their own.
        *("--report-api-errors", "no"),
        *program,
    ]

"""Runs one step of gpu-check within a time limit, and decides what its output shows."""

import os
import re
import shlex
import signal
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

PASSED, FAILED, NOT_RUN, MISSED = "passed", "FAILED", "not run", "target missed"


@dataclass(frozen=True)
class Step:
    name: str
    commands: Sequence[Sequence[str]]
    seconds: float  # Its share of the time. It may also use what earlier steps left over.
    obstacle: str | None = None  # Why it cannot run here.
    proof: Sequence[str] = ()  # Patterns that its output must hold: a status of 0 is not enough.
    refusals: Sequence[str] = ()  # Words by which a tool says that this machine stops it.
    miss: str | None = None  # The pattern by which a sound run says that it was too slow.
    environment: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    name: str
    status: str
    note: str = ""
    seconds: float = 0
    output: str = ""


def _execute(command: Sequence[str], step: Step, log: Path, cwd: Path, until: float) -> int | None:
    """The exit status, or None if time ran out."""
    with log.open("a") as file:
        process = subprocess.Popen(
            command,
            cwd=cwd,
            env={**os.environ, "PYTHONUNBUFFERED": "1", **step.environment},
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        return process.wait(until - time.monotonic())
    except subprocess.TimeoutExpired:
        return None
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)  # With its children, which hold the GPU.
            process.wait()


def _judge(step: Step, status: int | None, output: str) -> tuple[str, str]:
    if refusal := next((words for words in step.refusals if words in output), None):
        return NOT_RUN, f"the tool refused: {refusal}"
    if status is None:
        return FAILED, "ran out of time"
    if status != 0:
        return FAILED, f"exit status {status}"
    if step.miss and (missed := re.search(step.miss, output)):
        return MISSED, missed[0]
    if lacking := next((proof for proof in step.proof if not re.search(proof, output)), None):
        return FAILED, f"its output lacks `{lacking}`"
    return PASSED, ""


def run_step(step: Step, logs: Path, cwd: Path, deadline: float) -> Outcome:
    start = time.monotonic()
    if step.obstacle or start >= deadline:
        return Outcome(step.name, NOT_RUN, step.obstacle or "no time was left")
    log = logs / f"{step.name}.log"
    heading = "".join(f"$ {shlex.join(command)}\n" for command in step.commands)
    log.write_text(heading)
    status: int | None = 0
    for command in step.commands:
        if status != 0:
            break
        try:
            status = _execute(command, step, log, cwd, deadline)
        except OSError as error:
            return Outcome(step.name, NOT_RUN, f"{command[0]} did not start: {error.strerror}")
    output = log.read_text(errors="replace").removeprefix(heading)
    return Outcome(step.name, *_judge(step, status, output), time.monotonic() - start, output)

"""Stop signals that arrive while one native call goes on for minutes."""

import os
import signal
import subprocess
import sys
import time

import pytest

import gridood
from gridood.cli import main

RUN = "run analogy --budget smoke --region-size 10 --method none --test-problems 5 --regions 1"
RUN = [*RUN.split(), "--device", "cpu", "--checkpoint-seconds", "0", "--out", "."]
STUCK_AT_THE_THIRD_SAVE = """
import hashlib, signal, sys
from gridood.cli import main
from gridood.runs.checkpoints import Checkpoints

signal.signal(signal.SIGINT, signal.default_int_handler)
save = Checkpoints.save

def stuck(store, checkpoint):
    if checkpoint.step == 3:
        print("stuck", file=sys.stderr, flush=True)
        hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)
    save(store, checkpoint)

Checkpoints.save = stuck
sys.exit(main())
"""


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "sigterm"])
def test_the_first_is_answered_and_a_second_ends_the_run(capsys, number):
    command = [sys.executable, "-c", STUCK_AT_THE_THIRD_SAVE, *RUN]
    environment = {**os.environ, "PYTHONPATH": os.path.dirname(gridood.__path__[0])}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            assert process.stderr.readline() == "stuck\n"
            time.sleep(0.1)
            process.send_signal(number)
            assert "stopping when this step is done" in process.stderr.readline()
            time.sleep(1)
            process.send_signal(number)
            assert process.wait(60) == 128 + number
        finally:
            process.kill()
        assert process.stderr.read() == "gridood: stopped at once; the same command resumes\n"
    assert main(RUN) == 0
    assert "train 2/20  resumed" in capsys.readouterr().err

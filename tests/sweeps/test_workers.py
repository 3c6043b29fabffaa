import os

import pytest

from gridood.errors import RunError
from gridood.sweeps.local import start_workers


@pytest.mark.slow
def test_a_worker_that_dies_or_runs_out_of_memory_fails_its_own_job_alone():
    with start_workers(["cpu"], None) as submit:
        before, fatal, after = submit(os.getpid), submit(os._exit, 9), submit(os.getpid)
        assert len({before.result(), after.result(), os.getpid()}) == 3
        with pytest.raises(ChildProcessError, match="was killed"):
            fatal.result()
        with pytest.raises(RunError, match=r"^out of memory: lower --workers"):
            submit(bytearray, 2**55).result()

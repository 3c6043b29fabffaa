"""What each rank of `test_two_ranks_pick_what_one_process_does` runs."""

import gc
import sys
import weakref
from unittest import mock

import numpy as np
import pytest
from torch import distributed

import gridood
from gridood.coresets import rows, search


def compare(group, x):
    labels = np.where(np.arange(len(x)) < 9000, 0, np.arange(len(x)) % 3 + 1)
    calls = [
        (x[:300], 20, {}),
        (x, 5, {}),
        (x, 300, {"given": x[:40], "mask": np.arange(len(x)) % 7 > 0}),
        (x, 400, {"groups": labels}),
    ]
    for features, k, options in calls:
        shared = gridood.coreset(features, k, process_group=group, **options)
        np.testing.assert_array_equal(shared, gridood.coreset(features, k, **options))
    with pytest.raises(ValueError, match="the ranks differ in features"):
        gridood.coreset(x[group.rank() :: 2], 5, process_group=group)


distributed.init_process_group("gloo")
group = distributed.new_group()
with mock.patch.object(search, "EXACT_ITEMS", 4000), mock.patch.object(rows, "_CACHED_BYTES", 0):
    compare(group, np.load(sys.argv[1], mmap_mode="r"))
distributed.destroy_process_group()

# Its threads end with the last reference to it, and one that is still at work aborts Python's exit.
ended = weakref.ref(group)
del group
gc.collect()
assert ended() is None

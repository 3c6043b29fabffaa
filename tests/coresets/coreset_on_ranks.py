"""What each rank of `test_two_ranks_pick_what_one_process_does` runs."""

import sys
from unittest import mock

import numpy as np
import pytest
from torch import distributed

import gridood
from gridood.coresets import rows, search

distributed.init_process_group("gloo")
world, rank = distributed.group.WORLD, distributed.get_rank()
x = np.load(sys.argv[1], mmap_mode="r")
labels = np.where(np.arange(len(x)) < 9000, 0, np.arange(len(x)) % 3 + 1)
calls = [
    (x[:300], 20, {}),
    (x, 5, {}),
    (x, 300, {"given": x[:40], "mask": np.arange(len(x)) % 7 > 0}),
    (x, 400, {"groups": labels}),
]
with mock.patch.object(search, "EXACT_ITEMS", 4000), mock.patch.object(rows, "_CACHED_BYTES", 0):
    for features, k, options in calls:
        shared = gridood.coreset(features, k, process_group=world, **options)
        np.testing.assert_array_equal(shared, gridood.coreset(features, k, **options))

with pytest.raises(ValueError, match="the ranks differ in features"):
    gridood.coreset(x[rank::2], 5, process_group=world)
distributed.destroy_process_group()

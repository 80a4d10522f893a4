"""The partitioned dataset through which approximate scoring shuffles rows into shards."""

import numpy as np
import pytest

from rowdist.parallel.partitions import LocalPartitionedDataset


@pytest.mark.parametrize("on_disk", [False, True])
def test_partitioned_dataset_round_trips_and_shuffles(on_disk):
    arrays = [np.arange(n).reshape(-1, 1) for n in (0, 5, 70_000)]
    dataset = LocalPartitionedDataset.from_partitions(arrays, on_disk=on_disk)
    np.testing.assert_equal(list(dataset), arrays)
    shuffled = dataset.shuffle_partitions(lambda array: {0: array[0::2], 1: array[1::2]}, 2)
    sums = shuffled.map_partitions(lambda fragments: sum(fragment.sum() for fragment in fragments))
    expected = [sum(array[parity::2].sum() for array in arrays) for parity in range(2)]
    assert sorted(sums.cache_partitions().collect_partitions()) == expected

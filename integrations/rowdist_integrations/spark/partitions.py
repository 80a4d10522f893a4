"""A PartitionedDataset that is stored on Spark's executors."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import Any, TypeVar

from pyspark import RDD, StorageLevel

from rowdist.parallel.partitions import PartitionedDataset
from rowdist_integrations.spark.workers import initialize_worker

T = TypeVar("T")
U = TypeVar("U")

CHUNK_BYTES = 1 << 20  # pickles are split, because the JVM loads each record into memory


class SparkPartitionedDataset(PartitionedDataset[T]):
    """Each element of `rdd` is one partition. Closing `cleanup` unpersists the cached RDDs."""

    def __init__(self, rdd: RDD, cleanup: ExitStack) -> None:
        self.rdd, self._cleanup = rdd, cleanup

    def map_partitions(self, function: Callable[[T], U]) -> "SparkPartitionedDataset[U]":
        def apply_function(partitions: Iterable[T]) -> Iterator[U]:
            initialize_worker()
            return map(function, partitions)

        return SparkPartitionedDataset(self.rdd.mapPartitions(apply_function), self._cleanup)

    def cache_partitions(self, description: str = "") -> "SparkPartitionedDataset[T]":
        chunks = self.rdd.flatMap(serialize_to_chunks).persist(StorageLevel.DISK_ONLY)
        self._cleanup.callback(chunks.unpersist)
        return SparkPartitionedDataset(chunks.mapPartitions(load_from_chunks), self._cleanup)

    def shuffle_partitions(
        self, split: Callable[[T], dict[int, U]], group_count: int, description: str = ""
    ) -> "SparkPartitionedDataset[list[U]]":
        keyed_fragments = self.map_partitions(split).rdd.flatMap(dict.items)
        fragments = keyed_fragments.partitionBy(group_count, int).values()
        return SparkPartitionedDataset(fragments.glom().filter(len), self._cleanup)

    def reduce_partitions(self, merge: Callable[[T, T], T], description: str = "") -> T:
        merged: T = self.rdd.treeReduce(merge)
        return merged


def serialize_to_chunks(partition: object) -> list[bytes]:
    """Return the pickle of `partition` in chunks, followed by an empty chunk as a terminator."""
    payload = pickle.dumps(partition, 5)
    starts = range(0, len(payload), CHUNK_BYTES)
    return [*(payload[start : start + CHUNK_BYTES] for start in starts), b""]


def load_from_chunks(chunks: Iterable[bytes]) -> Iterator[Any]:
    """Yield the objects in concatenated outputs of `serialize_to_chunks`."""
    payload = bytearray()
    for chunk in chunks:
        payload += chunk
        if not chunk:
            partition, payload = pickle.loads(payload), bytearray()
            yield partition

"""The interface of a partitioned dataset, and its implementation on one machine."""

import pickle
import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import IO, Any, Generic, TypeVar

from rowdist.kernels.runtime import PAIRS_PER_CALL, run_in_parallel
from rowdist.kernels.simd import CACHE_LINE_BYTES
from rowdist_sql.spill import SpillFile, pad_file

T = TypeVar("T")
U = TypeVar("U")

Loader = Callable[[], T]
"""Returns one partition, by computing it or by reading it from storage."""


class PartitionedDataset(ABC, Generic[T]):
    """An unordered, lazily evaluated collection of partitions, modeled on Spark's RDD.

    Methods that evaluate partitions report progress under `description`, unless it is empty.
    """

    @abstractmethod
    def map_partitions(self, function: Callable[[T], U]) -> "PartitionedDataset[U]":
        """Apply `function` lazily. It runs again each time that a partition is read."""

    @abstractmethod
    def cache_partitions(self, description: str = "") -> "PartitionedDataset[T]":
        """Return a dataset whose partitions are computed once and stored."""

    @abstractmethod
    def shuffle_partitions(
        self, split: Callable[[T], dict[int, U]], group_count: int, description: str = ""
    ) -> "PartitionedDataset[list[U]]":
        """Return one partition per key that `split` emits, listing all values with that key.

        Keys are in `range(group_count)`.
        """

    @abstractmethod
    def reduce_partitions(self, merge: Callable[[T, T], T], description: str = "") -> T:
        """Combine all partitions with `merge`, which must be associative and commutative."""

    def collect_partitions(self, description: str = "") -> list[T]:
        """Return all partitions, in no particular order."""
        singletons = self.map_partitions(lambda partition: [partition])
        return singletons.reduce_partitions(list.__add__, description)


class LocalPartitionedDataset(PartitionedDataset[T]):
    """A dataset stored in memory or, with `on_disk`, in spill files that are deleted with it."""

    def __init__(self, loaders: Iterable[Loader[T]], *, on_disk: bool = False) -> None:
        self._loaders, self._on_disk = list(loaders), on_disk

    @classmethod
    def from_partitions(
        cls, partitions: Iterable[T], *, on_disk: bool = False
    ) -> "LocalPartitionedDataset[T]":
        return cls(map(_create_store(on_disk=on_disk), partitions), on_disk=on_disk)

    def __iter__(self) -> Iterator[T]:
        return (loader() for loader in self._loaders)

    def map_partitions(self, function: Callable[[T], U]) -> "LocalPartitionedDataset[U]":
        def compute_partition(loader: Loader[T]) -> U:
            return function(loader())

        loaders = (partial(compute_partition, loader) for loader in self._loaders)
        return LocalPartitionedDataset(loaders, on_disk=self._on_disk)

    def cache_partitions(self, description: str = "") -> "LocalPartitionedDataset[T]":
        store: Callable[[T], Loader[T]] = _create_store(on_disk=self._on_disk)
        loaders = self.map_partitions(store).collect_partitions(description)
        return LocalPartitionedDataset(loaders, on_disk=self._on_disk)

    def shuffle_partitions(
        self, split: Callable[[T], dict[int, U]], group_count: int, description: str = ""
    ) -> "LocalPartitionedDataset[list[U]]":
        store = _create_store(on_disk=self._on_disk)

        def split_and_store(partition: T) -> dict[int, Loader[U]]:
            return {key: store(value) for key, value in split(partition).items()}

        groups: dict[int, list[Loader[U]]] = defaultdict(list)
        for loader_by_key in self.map_partitions(split_and_store).collect_partitions(description):
            for key, loader in loader_by_key.items():
                groups[key].append(loader)
        loaders = (partial(_load_group, group) for group in groups.values())
        return LocalPartitionedDataset(loaders, on_disk=self._on_disk)

    def reduce_partitions(self, merge: Callable[[T, T], T], description: str = "") -> T:
        accumulator: list[T] = []  # empty before the first partition, and then one merged value
        lock = threading.Lock()

        def merge_range(start: int, stop: int) -> None:
            for loader in self._loaders[start:stop]:
                partition = loader()
                with lock:
                    if accumulator:
                        accumulator.append(merge(accumulator.pop(), partition))
                    else:
                        accumulator.append(partition)

        partition_count = len(self._loaders)
        run_in_parallel(merge_range, partition_count, partition_count * PAIRS_PER_CALL, description)
        return accumulator[0]


def _load_group(loaders: list[Loader[T]]) -> list[T]:
    return [loader() for loader in loaders]


def _create_store(*, on_disk: bool) -> Callable[[Any], Loader[Any]]:
    """Return a function that stores a partition and returns its loader."""
    return partial(_spill_partition, SpillFile()) if on_disk else _store_in_memory


def _store_in_memory(partition: T) -> Loader[T]:
    return lambda: partition


def _spill_partition(spill_file: SpillFile, partition: T) -> Loader[T]:
    """Write the partition's arrays to `spill_file`, and return a loader that memory-maps them."""
    buffers: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(partition, protocol=5, buffer_callback=buffers.append)
    buffer_slices = []

    def write_buffers(file: IO[bytes]) -> None:
        start = file.tell()
        for buffer in buffers:
            offset = pad_file(file, CACHE_LINE_BYTES) - start
            buffer_slices.append(slice(offset, offset + file.write(buffer.raw())))

    segment = spill_file.append_segment(write_buffers)
    return partial(_load_partition, spill_file, segment, pickled, buffer_slices)


def _load_partition(
    spill_file: SpillFile, segment: range, pickled: bytes, buffer_slices: list[slice]
) -> Any:
    mapped = memoryview(spill_file.map_segment(segment, writable=True))
    return pickle.loads(pickled, buffers=[mapped[byte_range] for byte_range in buffer_slices])

"""How `run_in_parallel` distributes work over the thread pool."""

import threading

import pytest

from rowdist import progress
from rowdist.kernels.runtime import run_in_parallel

LARGE_PAIR_COUNT = 1 << 40


@pytest.mark.parametrize("item_count", [0, 1, 2, 65, 1000])
@pytest.mark.parametrize("pair_count", [0, 1 << 20, LARGE_PAIR_COUNT])
def test_each_item_is_processed_once(item_count, pair_count):
    processed = []
    run_in_parallel(
        lambda start, stop: processed.extend(range(start, stop)), item_count, pair_count
    )
    assert sorted(processed) == list(range(item_count))


@pytest.mark.parametrize(("pair_count", "is_inline"), [(100, True), (LARGE_PAIR_COUNT, False)])
def test_only_large_jobs_use_thread_pool(pair_count, is_inline):
    threads = set()
    run_in_parallel(lambda *_: threads.add(threading.current_thread()), 10, pair_count)
    assert (threading.current_thread() in threads) == is_inline


def test_nested_call_runs_inline_in_worker():
    ranges = []

    def run_nested(_start, _stop):
        run_in_parallel(lambda start, stop: ranges.append((start, stop)), 5, LARGE_PAIR_COUNT)

    run_in_parallel(run_nested, 9, LARGE_PAIR_COUNT)
    assert ranges == [(0, 5)] * 9


def test_worker_exception_propagates_to_caller():
    with pytest.raises(ZeroDivisionError):
        run_in_parallel(lambda start, _: 1 / (start - 3), 10, LARGE_PAIR_COUNT)


def test_progress_is_reported_after_each_range():
    reports = []
    with progress.register_listener(lambda *report: reports.append(report)):
        run_in_parallel(lambda *_: None, 4, LARGE_PAIR_COUNT, "Working")
    assert reports == [("Working", fraction) for fraction in (0.25, 0.5, 0.75, 1)]

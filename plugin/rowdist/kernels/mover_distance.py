"""The co-occurrence mover's distance of the E2DM paper (Eq. 7), solved exactly.

There are millions of tiny transport problems, so setup would dominate a general solver's time.
This one uses successive shortest paths. The mass that both histograms have in a bin is matched
first, at zero cost, and the rest of the lighter histogram follows shortest augmenting paths. A path
may reroute matched mass, so the result is exact even if the ground distances violate the triangle
inequality, as the paper's do.
"""

from typing import NamedTuple

import numpy as np

from rowdist.kernels.distance import FloatArray, IntArray
from rowdist.kernels.runtime import compile_inline, compile_kernel, run_in_parallel

NO_SINK = -1


class _TransportProblem(NamedTuple):
    """The reusable buffers of one transport problem."""

    sources: IntArray
    """The nonzero bins of the lighter histogram."""
    sinks: IntArray
    """The nonzero bins of the heavier histogram."""
    supply: FloatArray
    """Per source: the mass still to move."""
    capacity: FloatArray
    """Per sink: the residual capacity."""
    cost: FloatArray
    """(source_count, sink_count)"""
    flow: FloatArray
    """(sink_count, source_count)"""
    potential: FloatArray
    """Per sink: the dual variable, which is 0 while the sink has residual capacity."""
    path_length: FloatArray
    """Per sink: the tentative shortest path length, including potentials."""
    is_settled: IntArray
    """Per sink: 1 once `path_length` is final."""
    previous_source: IntArray
    """Per sink: its predecessor on the shortest path."""
    previous_sink: IntArray
    """Per source: its predecessor on the shortest path, or NO_SINK."""

    @classmethod
    def create_workspace(cls, bin_count: int) -> "_TransportProblem":
        indices = np.empty((5, bin_count), np.int64)
        sources, sinks, is_settled, previous_source, previous_sink = indices
        supply, capacity, potential, path_length = np.empty((4, bin_count))
        cost, flow = np.empty((2, bin_count, bin_count))
        return cls(
            sources,
            sinks,
            supply,
            capacity,
            cost,
            flow,
            potential,
            path_length,
            is_settled,
            previous_source,
            previous_sink,
        )


def compute_mover_distances(
    histograms: FloatArray, first: IntArray, second: IntArray, ground: FloatArray
) -> FloatArray:
    """Return the float64 distance between `histograms[first[i]]` and `histograms[second[i]]`.

    `histograms` is (histogram_count, bin_count): non-negative masses with any sums. `ground` is
    the (bin_count, bin_count) ground distance: symmetric, non-negative and zero on the diagonal.
    """
    histograms = np.ascontiguousarray(histograms, np.float64)
    ground = np.ascontiguousarray(ground, np.float64)
    distances, bin_count = np.empty(len(first)), len(ground)
    excess_cost = ground.max() / 2  # per unit of the difference between the total masses

    def solve_range(start: int, stop: int) -> None:
        pairs, problem = slice(start, stop), _TransportProblem.create_workspace(bin_count)
        _fill_distances(
            histograms, first[pairs], second[pairs], ground, excess_cost, problem, distances[pairs]
        )

    run_in_parallel(solve_range, len(first), len(first) * bin_count**2)
    return distances


def estimate_seconds_per_pair(bin_count: IntArray, nonzero_count: FloatArray) -> FloatArray:
    """Estimate the single-core time for histograms with `nonzero_count` nonzero bins.

    Histograms with unequal sums are faster.
    """
    overhead, scan_seconds, path_seconds = 1e-7, 2e-9 * bin_count, 2.5e-9 * nonzero_count**2.5
    return overhead + scan_seconds + path_seconds


@compile_kernel
def _fill_distances(
    histograms: FloatArray,
    first: IntArray,
    second: IntArray,
    ground: FloatArray,
    excess_cost: float,
    problem: _TransportProblem,
    out: FloatArray,
) -> None:
    """Fill `out` (pair_count,) with Eq. 7: (transport cost + excess cost) / the larger mass."""
    for pair in range(len(out)):
        a, b = first[pair], second[pair]
        mass_a = mass_b = 0.0
        for bin_index in range(len(ground)):
            mass_a += histograms[a, bin_index]
            mass_b += histograms[b, bin_index]
        if mass_a > mass_b:
            a, b, mass_a, mass_b = b, a, mass_b, mass_a
        transport_cost = _solve_transport(histograms[a], histograms[b], ground, problem)
        out[pair] = (transport_cost + excess_cost * (mass_b - mass_a)) / mass_b if mass_b else 0.0


@compile_inline
def _solve_transport(
    lighter: FloatArray, heavier: FloatArray, ground: FloatArray, problem: _TransportProblem
) -> float:
    """Return the minimum cost of moving all of `lighter` into bins with capacities `heavier`."""
    source_count = sink_count = 0
    is_contained = True
    for bin_index in range(len(ground)):  # branchless: the next bin overwrites an empty one
        problem.sources[source_count], problem.sinks[sink_count] = bin_index, bin_index
        source_count += lighter[bin_index] > 0
        sink_count += heavier[bin_index] > 0
        is_contained &= lighter[bin_index] <= heavier[bin_index]
    if is_contained:
        return 0.0
    for j in range(sink_count):
        bin_index = problem.sinks[j]
        problem.capacity[j] = max(heavier[bin_index] - lighter[bin_index], 0.0)
        problem.potential[j] = 0.0
    for i in range(source_count):
        bin_index = problem.sources[i]
        problem.supply[i] = max(lighter[bin_index] - heavier[bin_index], 0.0)
        matched_mass = min(lighter[bin_index], heavier[bin_index])
        for j in range(sink_count):
            problem.cost[i, j] = ground[bin_index, problem.sinks[j]]
            problem.flow[j, i] = matched_mass if problem.sinks[j] == bin_index else 0.0
    for i in range(source_count):
        while problem.supply[i] > 0:
            sink = _find_shortest_path(i, source_count, sink_count, problem)
            if sink == NO_SINK:  # the remaining supply is rounding error
                break
            _augment_flow(i, sink, problem)
    total = 0.0
    for i in range(source_count):
        for j in range(sink_count):
            total += problem.flow[j, i] * problem.cost[i, j]
    return total


@compile_inline
def _find_shortest_path(
    source: int, source_count: int, sink_count: int, problem: _TransportProblem
) -> int:
    """Run Dijkstra's algorithm from `source`. Return the nearest unsaturated sink, or NO_SINK."""
    for i in range(source_count):
        problem.previous_sink[i] = NO_SINK
    for j in range(sink_count):
        problem.path_length[j] = problem.cost[source, j] + problem.potential[j]
        problem.previous_source[j], problem.is_settled[j] = source, 0
    while True:
        sink, length = NO_SINK, np.inf
        for j in range(sink_count):
            if not problem.is_settled[j] and problem.path_length[j] < length:
                sink, length = j, problem.path_length[j]
        if sink == NO_SINK:
            return sink
        if problem.capacity[sink] > 0:
            for j in range(sink_count):  # branchless: only settled sinks change
                problem.potential[j] += problem.is_settled[j] * (length - problem.path_length[j])
            return sink
        problem.is_settled[sink] = 1
        # The sink is saturated, so follow the residual edges back to the sources that supply it.
        for i in range(source_count):
            if problem.flow[sink, i] > 0 and problem.previous_sink[i] == NO_SINK and i != source:
                problem.previous_sink[i] = sink
                length_to_source = length - problem.cost[i, sink] - problem.potential[sink]
                for j in range(sink_count):
                    candidate = length_to_source + problem.cost[i, j] + problem.potential[j]
                    if candidate < problem.path_length[j] and not problem.is_settled[j]:
                        problem.path_length[j], problem.previous_source[j] = candidate, i


@compile_inline
def _augment_flow(source: int, sink: int, problem: _TransportProblem) -> None:
    """Push the bottleneck mass along the shortest path from `source` to `sink`."""
    mass, i = min(problem.supply[source], problem.capacity[sink]), problem.previous_source[sink]
    while i != source:
        mass = min(mass, problem.flow[problem.previous_sink[i], i])
        i = problem.previous_source[problem.previous_sink[i]]
    problem.supply[source] -= mass
    problem.capacity[sink] -= mass
    i = problem.previous_source[sink]
    problem.flow[sink, i] += mass
    while i != source:
        j = problem.previous_sink[i]
        problem.flow[j, i] -= mass
        i = problem.previous_source[j]
        problem.flow[j, i] += mass

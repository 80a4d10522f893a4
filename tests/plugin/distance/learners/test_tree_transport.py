"""Closed-form transport on a tree or a line, against exact transport."""

import numpy as np
import ot
import pytest
from scipy.cluster.hierarchy import cophenet, cut_tree, linkage
from scipy.spatial.distance import pdist, squareform

import rowdist
from rowdist.distance.learners.e2dm import transport
from rowdist.distance.learners.e2dm.transport import (
    compute_line_flows,
    compute_tree_flows,
)
from rowdist.kernels.distance import compute_manhattan_distances
from support.tables import (
    make_high_cardinality_table,
)


@pytest.mark.slow
def test_exact_transport_differs_from_tree_and_is_rejected_when_slow(orders):
    tree = rowdist.fit(orders, transport="tree").pairwise(orders[:50])
    exact = rowdist.fit(orders, transport="exact").pairwise(orders[:50])
    assert not np.allclose(tree, exact)
    frame = make_high_cardinality_table().assign(again=lambda table: table.code + "!")
    with pytest.raises(rowdist.RowdistError, match=r"'(code|again)'"):
        rowdist.fit(frame, transport="exact")


@pytest.mark.parametrize("point_count", [2, 3, 7, 20, 80])
def test_closed_form_transport_equals_exact_solver(point_count, monkeypatch):
    branch_count = 32
    monkeypatch.setattr(transport, "MAX_BRANCH_COUNT", branch_count)
    rng = np.random.default_rng(point_count)
    distributions = rng.dirichlet(np.ones(point_count), 6)
    table, gaps = pdist(rng.random((point_count, 3))), rng.random(point_count - 1)
    tree = linkage(table, "average")
    branch_labels = cut_tree(tree, min(branch_count, point_count))[:, 0]
    tree_distances = squareform(cophenet(tree)) * (branch_labels[:, None] != branch_labels)
    line_distances = squareform(pdist(np.r_[0, gaps.cumsum()][:, None]))
    for flows, ground_table in [
        (compute_tree_flows(distributions.T, squareform(table)), tree_distances),
        (compute_line_flows(distributions.T, gaps), line_distances),
    ]:
        expected = [[ot.emd2(a, b, ground_table) for b in distributions] for a in distributions]
        np.testing.assert_allclose(compute_manhattan_distances(flows.T), expected, atol=1e-6)

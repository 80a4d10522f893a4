"""The sentences that describe a peer group."""

import numpy as np
import pandas as pd

import rowdist
from rowdist.conditional.backoff import BackoffLevel
from rowdist.conditional.peer_groups import PeerGroup
from rowdist.conditional.quantities import Quantity
from rowdist.conditional.variables import BinnedVariable, QuantizedVariable
from rowdist.kernels.group_counts import FIRST_VALUE_CODE


def test_description_omits_bin_that_exact_value_implies():
    metric = rowdist.fit(pd.DataFrame({"size": [1.0, 3, 7, 7]}))
    binned = BinnedVariable(Quantity(0), np.array([5.0]), is_integer=False)
    quantized = QuantizedVariable(Quantity(0), np.array([1.0, 7]))

    def describe_group(code):
        key = (FIRST_VALUE_CODE + 1) * quantized.code_count + code  # in the upper bin
        level = BackoffLevel([binned, quantized], 1, np.array([key]), np.array([0, 2]))
        return PeerGroup(metric.encoder, level, key).describe_count(2, "that")

    point_code = quantized.get_point_code(1)
    assert describe_group(point_code) == "2 of the 2 rows with size 7 have that"
    assert "size at least 5 and size over 1 but under 7" in describe_group(point_code - 1)

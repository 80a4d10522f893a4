"""The response of the columns' priors to the evidence in a table."""

import numpy as np
import pytest

from rowdist.constraints.weights import WEIGHTS
from rowdist.error_detection.priors import estimate_prior_log_odds

SHAPE = (20, 5000)


def estimate_priors(column_indices, evidence, shape=SHAPE):
    return estimate_prior_log_odds(
        np.asarray(column_indices, int), np.asarray(evidence, float), shape, WEIGHTS
    )


def test_table_without_evidence_has_the_base_prior():
    assert estimate_priors([], []) == pytest.approx([-8.5] * 20, abs=0.2)


def test_weak_evidence_throughout_one_column_does_not_amplify_itself():
    priors = estimate_priors([0] * 5000, np.linspace(1.5, 2.5, 5000))
    assert priors[0] < -6
    assert priors[1:].max() < -7.8


def test_violations_in_every_column_raise_the_prior_to_about_their_rate():
    priors = estimate_priors(np.arange(5000) % 20, np.linspace(6, 12, 5000))
    assert (np.log(0.05) - 1.5 < priors).all()
    assert (priors < np.log(0.05) + 1.5).all()


def test_equal_violations_raise_the_prior_less_than_varied_ones():
    equal = estimate_priors([3] * 200, [9] * 200)
    varied = estimate_priors([3] * 200, np.linspace(8.5, 9.5, 200))
    assert equal[0] < equal[3] < varied[3]


def test_one_violation_in_a_small_table_barely_raises_its_own_prior():
    assert estimate_priors([0], [6], shape=(5, 50))[0] < -7.5

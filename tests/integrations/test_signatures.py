"""Each adapter accepts every call that its host class, the library class it replaces, accepts."""

from inspect import Parameter, signature

import pytest
from kmodes import kmodes, kprototypes
from pyod.models import knn, lof
from sklearn.base import clone

from rowdist_integrations.kmodes import KModes, KPrototypes
from rowdist_integrations.pyod import KNN, LOF

# (adapter class, host class, defaults that intentionally differ)
ADAPTERS = [
    (KNN, knn.KNN, {"metric": "e2dm", "n_jobs": None}),
    (LOF, lof.LOF, {"metric": "e2dm", "n_jobs": None}),
    (KModes, kmodes.KModes, {"random_state": 0}),
    (KPrototypes, kprototypes.KPrototypes, {"random_state": 0}),
]
METHOD_NAMES = ["__init__", "fit", "fit_predict", "predict", "predict_proba", "decision_function"]


def list_parameters(method, kind):
    parameters = signature(method).parameters.values()
    return [
        (parameter.name, parameter.default) for parameter in parameters if parameter.kind == kind
    ]


@pytest.mark.parametrize(("adapter_class", "host_class", "defaults"), ADAPTERS)
def test_parameters_match_host_in_name_order_and_default(adapter_class, host_class, defaults):
    for name in (name for name in METHOD_NAMES if hasattr(host_class, name)):
        adapter_method, host_method = getattr(adapter_class, name), getattr(host_class, name)
        for kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY):
            expected = [
                (n, defaults.get(n, default)) for n, default in list_parameters(host_method, kind)
            ]
            assert list_parameters(adapter_method, kind)[: len(expected)] == expected, name
        if list_parameters(host_method, Parameter.VAR_KEYWORD):
            assert list_parameters(adapter_method, Parameter.VAR_KEYWORD), name


@pytest.mark.parametrize(("adapter_class", "host_class"), [adapter[:2] for adapter in ADAPTERS])
def test_clone_preserves_every_parameter(adapter_class, host_class):
    arguments = {name: f"my {name}" for name in [*host_class().get_params(), "metric"]}
    assert clone(adapter_class(**arguments)).get_params() == arguments
    assert adapter_class().set_params(**arguments).get_params() == arguments

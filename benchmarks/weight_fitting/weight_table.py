"""Reading the starting weights, and writing the fitted ones into constraints/weights.py."""

import json
import re
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from rowdist.constraints import weights as weights_module

WEIGHTS_PATH = Path(weights_module.__file__)
STARTING_WEIGHTS_PATH = Path(__file__).with_name("starting_weights.json")
ENTRY_PATTERN = re.compile(r'^( +"(?P<name>[\w.]+)": )[-+\d.e]+(?=,)', re.MULTILINE)
DECIMAL_COUNT = 2


def load_starting_weights(path=STARTING_WEIGHTS_PATH):
    """Return the hand-set value of each weight: the center of the penalty, which no fit changes.

    A signal that `path` does not list has never been fitted, so its value in WEIGHTS is hand-set.
    """
    recorded = json.loads(path.read_text()) if path.exists() else {}
    return {name: recorded.get(name, value) for name, value in weights_module.WEIGHTS.items()}


def write_weights(
    fitted_weights, starting_weights, path=WEIGHTS_PATH, starting_path=STARTING_WEIGHTS_PATH
):
    """Record `starting_weights`, and replace only the values in the source file at `path`."""
    source, entry_count = ENTRY_PATTERN.subn(
        lambda match: f"{match[1]}{fitted_weights[match['name']]}", path.read_text("utf-8")
    )
    if entry_count != len(fitted_weights):
        raise ValueError(f"{path} has {entry_count} literal weights, not {len(fitted_weights)}.")
    starting_path.write_text(json.dumps(starting_weights, indent=2) + "\n")
    path.write_text(source, "utf-8")


@contextmanager
def override_weights(weights):
    """Make the library use `weights` within the block."""
    with patch.dict(weights_module.WEIGHTS, weights):
        yield

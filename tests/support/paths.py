"""Directories of the repository that tests read."""

from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
SAVED_FIXTURES = REPOSITORY_ROOT / "tests" / "saved"

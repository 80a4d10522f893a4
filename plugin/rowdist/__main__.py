"""The entry point of `python -m rowdist`."""

from rowdist.cli import run

run()

"""Fit the error model's table of weights on real and injected errors, and report it held out."""

import tempfile
import warnings
from pathlib import Path

import pandas as pd
from common import build_parser, print_table
from weight_fitting.evaluation import list_pipeline_findings, measure_calibration, measure_ranking
from weight_fitting.objective import (
    RELATIVE_DEVIATION,
    TrainingTable,
    fit_held_out_weights,
    fit_weights,
)
from weight_fitting.signals import iter_table_signals
from weight_fitting.tables import DIRTY, INJECTED, REAL, list_sources
from weight_fitting.weight_table import load_starting_weights, write_weights

HELD_OUT = "held out"


def parse_arguments():
    parser = build_parser(__doc__)
    parser.add_argument("--cache", type=Path, help="directory that keeps the signals between runs")
    parser.add_argument(
        "--deviation",
        type=float,
        default=RELATIVE_DEVIATION,
        help="prior deviation of a weight, as a fraction of its starting value",
    )
    parser.add_argument(
        "--pipeline",
        action="store_true",
        help="also run `mistakes` on each table of real and dirty, with its held-out weights",
    )
    parser.add_argument("--write", action="store_true", help="update constraints/weights.py")
    arguments = parser.parse_args()
    if len({source.path for source in list_sources(arguments.data)}) < 2:
        parser.error(f"{arguments.data} has fewer than 2 labeled tables: see docs/data.md")
    return arguments


def print_report(tables, findings):
    """Print the measures of `findings`: for each table, a dict of findings by type of weights."""
    for group in (REAL, DIRTY, INJECTED):
        members = [
            pair for pair in zip(tables, findings, strict=True) if pair[0].source.group == group
        ]
        if not members:
            continue
        records = [
            {"Table": table.source.name}
            | {
                f"{measure}, {variant}": value
                for variant, listed in variants.items()
                for measure, value in measure_ranking(table, *listed).items()
            }
            for table, variants in members
        ]
        ranking = pd.DataFrame(records).groupby("Table").mean()
        ranking = ranking[sorted(ranking, key=lambda name: name.split(",")[0])]
        ranking.loc["Mean"] = ranking.mean()
        print_table(f"Ranking: {group}", ranking.tail(1) if group == INJECTED else ranking)
        for variant in ("starting", HELD_OUT):
            calibration = measure_calibration([variants[variant] for _, variants in members])
            print_table(f"Calibration: {group}, {variant}", calibration, digits=2)


def main():
    arguments = parse_arguments()
    warnings.simplefilter("ignore")
    starting_weights = load_starting_weights()
    with tempfile.TemporaryDirectory() as temporary_directory:
        cache_directory = arguments.cache or Path(temporary_directory)
        sources = list_sources(arguments.data)
        tables = list(iter_table_signals(sources, starting_weights, cache_directory))
        training_tables = [TrainingTable(table, starting_weights) for table in tables]
        fitted_weights = fit_weights(training_tables, starting_weights, arguments.deviation)
        fold_weights = fit_held_out_weights(training_tables, starting_weights, arguments.deviation)

        findings = []
        for table, held_out_weights in zip(tables, fold_weights, strict=True):
            variants = {
                "starting": table.list_findings(starting_weights),
                "in sample": table.list_findings(fitted_weights),
                HELD_OUT: table.list_findings(held_out_weights),
            }
            if arguments.pipeline and table.source.group != INJECTED:
                variants["pipeline"] = list_pipeline_findings(
                    table.source, held_out_weights, cache_directory
                )
            findings.append(variants)
    weights = pd.DataFrame({"Starting": starting_weights, "Fitted": fitted_weights})
    print_table("Weights", weights.rename_axis("Signal"), digits=2)
    print_report(tables, findings)
    if arguments.write:
        write_weights(fitted_weights, starting_weights)


if __name__ == "__main__":
    main()

"""Reproduce the ConDist threshold paper: 7-NN accuracy in repeated 10-fold cross-validation."""

import dataclasses

import numpy as np
import pandas as pd
from common import build_parser, load_labeled_table, print_table
from scipy.stats import friedmanchisquare, wilcoxon
from sklearn.model_selection import RepeatedKFold

import rowdist
from rowdist.distance.learners.condist import ConDist
from rowdist.distance.learners.dilca import DILCA
from rowdist_sql.aggregation.engine import open_engine
from rowdist_sql.features.encoding import build_feature_sql

NEIGHBOR_COUNT = 7
LEARNERS = {
    "automatic": ConDist(),
    **{str(threshold): ConDist(threshold) for threshold in [0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1]},
    "DILCA": DILCA(),
}


def fit_condist(frame):
    return rowdist.fit(frame, "condist", categorical=list(frame))


def predict_majority_class(classes):
    """Return each row's modal class. Columns are sorted by distance, and the nearest wins ties."""
    votes = (classes[:, :, None] == classes[:, None, :]).sum(axis=2)
    return classes[np.arange(len(classes)), votes.argmax(axis=1)]


def compute_accuracies(frame, labels, repeats):
    """Return each learner's accuracy in percent.

    Distances are learned from a fold's training rows only. All learners share the fold's counts.
    """
    labels = pd.factorize(labels)[0]
    correct_counts = dict.fromkeys(LEARNERS, 0)
    rng = np.random.default_rng(0)
    for train, test in RepeatedKFold(n_splits=10, n_repeats=repeats, random_state=0).split(frame):
        rng.shuffle(train)  # row order breaks ties between neighbors
        training = rowdist.table(frame.iloc[train])
        metric = fit_condist(frame.iloc[train])
        with open_engine(training) as engine:
            cell_expressions = [
                build_feature_sql(feature, engine.table.fields)
                for feature in metric.encoder.features
            ]
            counts = engine.count_cooccurrences(metric.encoder.features, cell_expressions)
        encoded_train = metric.encoder.encode_rows(training)
        encoded_test = metric.encoder.encode_rows(frame.iloc[test])
        for name, learner in LEARNERS.items():
            components = learner.learn_distances(counts).components
            learned_metric = dataclasses.replace(metric, components=components)
            nearest = learned_metric.neighbors(encoded_train, NEIGHBOR_COUNT, encoded_test)[1]
            predicted = predict_majority_class(labels[train][nearest])
            correct_counts[name] += (predicted == labels[test]).sum()
    return {
        name: 100 * correct_count / (repeats * len(frame))
        for name, correct_count in correct_counts.items()
    }


def compute_mean_correlation(frame):
    """Return the mean correlation over pairs of distinct columns, as in the paper's Table 2."""
    matrix = fit_condist(frame).details["correlation"].to_numpy()
    return matrix[~np.eye(len(matrix), dtype=bool)].mean()


def compare_with_automatic(accuracy):
    """Return the automatic threshold's wins, losses, mean gain and p-value against each setting."""
    gains = accuracy.drop(columns="automatic").rsub(accuracy["automatic"], axis=0).round(9)
    tests = {"wins": (gains > 0).sum(), "losses": (gains < 0).sum(), "mean gain": gains.mean()}
    tests["Wilcoxon p"] = gains.apply(lambda gain: wilcoxon(gain).pvalue if gain.any() else 1.0)
    return pd.DataFrame(tests).rename_axis("against")


def main():
    parser = build_parser(__doc__)
    parser.add_argument("--repeats", type=int, default=20, help="the paper uses 100")
    args = parser.parse_args()
    results = {}
    for path in sorted((args.data / "condist").glob("*.parquet")):
        frame, labels = load_labeled_table(path)
        scores = compute_accuracies(frame, labels, args.repeats)
        results[path.stem] = {"correlation": f"{compute_mean_correlation(frame):.3f}", **scores}
    table = pd.DataFrame.from_dict(results, orient="index")
    table = table.sort_values("correlation", ascending=False)
    accuracy = table[list(LEARNERS)]
    means = {"mean": accuracy.mean(), "mean rank": accuracy.rank(axis=1, ascending=False).mean()}
    table = pd.concat([table, pd.DataFrame(means).T.assign(correlation="")]).rename_axis("table")
    print_table(f"Accuracy in percent, {args.repeats} repeats", table, digits=2)
    friedman = friedmanchisquare(*accuracy.to_numpy().T)
    print(f"\nFriedman: chi-squared {friedman.statistic:.1f}, p = {friedman.pvalue:.4f}")
    comparison = compare_with_automatic(accuracy)
    print_table("The automatic threshold against each other setting", comparison)


if __name__ == "__main__":
    main()

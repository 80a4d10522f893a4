"""A synthetic table of one year of a company's expense claims, with injected clerical errors."""

from itertools import cycle, product

import numpy as np
import pandas as pd

# Category -> (suffixes of its merchants' names, merchant count, median amount).
_CATEGORIES = {
    "meals": (["Cafe", "Kitchen", "Bistro", "Bakery"], 260, 19),
    "hotels": (["Hotel", "Inn", "Lodge"], 90, 130),
    "taxis": (["Cabs", "Taxis"], 50, 24),
    "fuel": (["Fuels", "Garage"], 70, 62),
    "tools": (["Hardware", "Tool Hire"], 60, 85),
    "software": (["Software", "Cloud"], 40, 240),
    "stationery": (["Paper", "Print"], 30, 32),
}
# Team -> (fraction of the claims, probability of each of `_CATEGORIES`, default payment method).
_TEAMS = {
    "sales": (0.40, [0.42, 0.30, 0.25, 0.02, 0.00, 0.00, 0.01], "company card"),
    "repairs": (0.35, [0.08, 0.02, 0.00, 0.52, 0.38, 0.00, 0.00], "own money"),
    "office": (0.25, [0.06, 0.00, 0.02, 0.00, 0.02, 0.45, 0.45], "invoice"),
}
_PAYMENT_METHODS = ["company card", "own money", "invoice"]
_TOWN_PROBABILITIES = {
    "Leeds": 0.4,
    "Bristol": 0.25,
    "Glasgow": 0.15,
    "Cardiff": 0.12,
    "Norwich": 0.08,
}
# A merchant's name is an adjective, a noun and one of its category's suffixes.
_ADJECTIVES = (
    "Blue Copper Silver Little Golden Quiet Velvet Merry Lucky Rusty Painted Wandering Crooked "
    "Sleepy Northern Hidden Bright Humble Jolly Marble Nimble Purple Roaming Spotted Twin"
)
_NOUNS = (
    "Otter Kettle Lantern Acorn Anchor Badger Compass Thistle Walrus Pebble Barrel Puffin Teapot "
    "Bridge Comet Meadow Magpie Orchard Ladder Beacon Turnip Windmill Harbour Pelican Quill"
)
_CLAIMS_PER_ERROR = 250


def expenses(rows: int = 5000, seed: int = 0, *, errors: bool = True) -> pd.DataFrame:
    """Generate the synthetic expense claims of three teams, in order of date.

    Parameters
    ----------
    rows : int, default 5000
        The number of claims.
    seed : int, default 0
        The random seed of the claims. The merchants are the same for every seed.
    errors : bool, default True
        Whether one claim in 250 has an injected error: a typo in the merchant or the town, an
        amount 10 or 100 times too large, another category, or a date one year early. False gives
        the same table without the errors.

    Returns
    -------
    pandas.DataFrame
        One row per claim, with the key `claim`, the dates `spent` and `filed`, the categorical
        columns `team`, `merchant`, `town`, `category` and `payment`, and the number `amount`.
    """
    rng = np.random.default_rng(seed)
    team_fractions, category_probabilities, default_payments = map(
        np.array, zip(*_TEAMS.values(), strict=True)
    )
    team_indices = rng.choice(len(_TEAMS), rows, p=team_fractions)

    # Draw a merchant for every team and row, then keep the draw of each row's own team.
    merchants = _generate_merchants()
    merchant_probabilities = (
        category_probabilities[:, merchants["category_index"]] * merchants["fraction"].to_numpy()
    )
    draws_by_team = [
        rng.choice(len(merchants), rows, p=probabilities)
        for probabilities in merchant_probabilities
    ]
    claim_merchants = merchants.iloc[np.choose(team_indices, draws_by_team)].reset_index(drop=True)

    days = pd.date_range("2025-01-01", "2025-12-31")
    day_weights = np.where(days.day_of_week < 5, 1, 0.1)  # weekends have fewer claims
    day_indices = np.sort(rng.choice(len(days), rows, p=day_weights / day_weights.sum()))
    spent_dates = days[day_indices].to_numpy("M8[D]")
    filed_dates = np.busday_offset(spent_dates, rng.geometric(0.2, rows), roll="backward")

    has_random_payment = rng.random(rows) < 0.2
    random_payments = rng.choice(_PAYMENT_METHODS, rows)
    frame = pd.DataFrame(
        {
            "claim": 70_001 + np.arange(rows),
            "spent": spent_dates,
            "filed": filed_dates,
            "team": np.take(list(_TEAMS), team_indices),
            "merchant": claim_merchants["merchant"],
            "town": claim_merchants["town"],
            "category": claim_merchants["category"],
            "payment": np.where(
                has_random_payment, random_payments, default_payments[team_indices]
            ),
            "amount": (claim_merchants["median_amount"] * rng.lognormal(0, 0.3, rows)).round(2),
        }
    )
    if errors:
        _inject_errors(frame, rng)
    return frame


def _generate_merchants() -> pd.DataFrame:
    """Generate one row per merchant.

    `fraction` is the merchant's fraction of its category's claims. It follows Zipf's law: the
    merchant of rank n has 1/n as many claims as the first.
    """
    rng = np.random.default_rng(0)
    name_prefixes = iter(rng.permutation(list(product(_ADJECTIVES.split(), _NOUNS.split()))))
    records = []
    for category_index, category in enumerate(_CATEGORIES):
        name_suffixes, merchant_count, median_amount = _CATEGORIES[category]
        for rank in range(1, merchant_count + 1):
            name = " ".join([*next(name_prefixes), rng.choice(name_suffixes)])
            town = rng.choice(list(_TOWN_PROBABILITIES), p=list(_TOWN_PROBABILITIES.values()))
            records.append(
                {
                    "merchant": name,
                    "town": town,
                    "category": category,
                    "category_index": category_index,
                    "median_amount": median_amount * rng.lognormal(0, 0.3),
                    "fraction": 1 / rank,
                }
            )
    merchants = pd.DataFrame(records)
    merchants["fraction"] /= merchants.groupby("category_index")["fraction"].transform("sum")
    return merchants


def _inject_errors(frame: pd.DataFrame, rng: np.random.Generator) -> None:
    """Corrupt one cell in each of a random sample of rows, in place.

    Because the rows are random, some errors leave a plausible row and are undetectable.
    """
    row_indices = rng.choice(len(frame), len(frame) // _CLAIMS_PER_ERROR, replace=False)
    columns = ["merchant", "amount", "category", "town", "spent"]
    for row_index, column in zip(row_indices, cycle(columns)):
        original = frame.loc[row_index, column]
        if column == "amount":
            corrupted = round(original * rng.choice([10, 100]), 2)
        elif column == "category":
            corrupted = rng.choice([name for name in _CATEGORIES if name != original])
        elif column == "spent":
            corrupted = original - pd.DateOffset(years=1)
        else:
            deleted_index = rng.integers(1, len(original))
            corrupted = original[:deleted_index] + original[deleted_index + 1 :]
        frame.loc[row_index, column] = corrupted

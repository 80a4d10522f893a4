"""A synthetic table of shop orders, with four customer segments and three injected outliers."""

import numpy as np
import pandas as pd

# Per segment: (fraction of the orders, products, channels, payment methods, typical item count,
# mean age). The values of a categorical column are separated by spaces, most frequent first.
_SEGMENTS = [
    (0.34, "groceries nappies toys cleaning", "store web", "card voucher", 9.0, 41),
    (0.27, "games headphones sneakers snacks", "app", "wallet card", 1.6, 23),
    (0.22, "plants tools paint books", "phone catalogue", "cheque card", 3.0, 66),
    (0.17, "paper toner desks coffee", "web sales_rep", "invoice", 30.0, 45),
]
_UNIT_PRICES = {
    "groceries": 4, "nappies": 11, "toys": 14, "cleaning": 5, "games": 45, "headphones": 60,
    "sneakers": 75, "snacks": 4, "plants": 9, "tools": 24, "paint": 21, "books": 13, "paper": 7,
    "toner": 28, "desks": 35, "coffee": 12,
}  # fmt: skip
_DELIVERY_BY_CHANNEL = {
    "store": "carried",
    "web": "parcel",
    "app": "locker",
    "phone": "post",
    "catalogue": "post",
    "sales_rep": "freight",
}
# The cells that each outlier overwrites. Every value is common, but the combinations are unique.
_OUTLIER_CELLS: list[dict[str, object]] = [
    {"product": "desks", "channel": "store", "delivery": "freight", "payment": "wallet", "age": 19},
    {"product": "sneakers", "channel": "sales_rep", "delivery": "locker", "payment": "cheque"},
    {"product": "snacks", "items": 1, "total": 2400.0},
]
# The probability that a categorical value is drawn from a random segment, not the order's own.
_NOISE_PROBABILITY = 0.05


def orders(rows: int = 5000, seed: int = 0) -> pd.DataFrame:
    """Generate synthetic shop orders from four customer segments.

    Three random orders are outliers, with a combination of values that no other order has.

    Parameters
    ----------
    rows : int, default 5000
        The number of orders.
    seed : int, default 0
        The random seed.

    Returns
    -------
    pandas.DataFrame
        One row per order, with the key `order_id`, the categorical columns `product`, `channel`,
        `delivery`, `payment` and `region`, and the numbers `items`, `total` and `age`. About 2% of
        `payment` and 3% of `age` are missing. `region` is independent of the other columns.
    """
    rng = np.random.default_rng(seed)
    fractions, products, channels, payments, item_counts, mean_ages = zip(*_SEGMENTS, strict=True)
    segments = rng.choice(len(fractions), rows, p=fractions)

    def draw_column(values_by_segment: tuple[str, ...]) -> pd.Series:
        is_noise = rng.random(rows) < _NOISE_PROBABILITY
        noisy_segments = np.where(is_noise, rng.choice(len(fractions), rows), segments)
        candidates = [values.split() for values in values_by_segment]
        quantiles = rng.random(rows) ** 1.5  # skewed toward the first candidates
        return pd.Series(
            [
                candidates[segment][int(quantile * len(candidates[segment]))]
                for segment, quantile in zip(noisy_segments, quantiles, strict=True)
            ]
        )

    product, channel = draw_column(products), draw_column(channels)
    items = np.ceil(np.take(item_counts, segments) * rng.lognormal(-0.1, 0.4, rows)).astype(int)
    age = (np.take(mean_ages, segments) + rng.normal(0, 6, rows)).clip(18, 90).round()
    frame = pd.DataFrame(
        {
            "order_id": 100_001 + np.arange(rows),
            "product": product,
            "channel": channel,
            "delivery": channel.map(_DELIVERY_BY_CHANNEL),
            "payment": draw_column(payments).mask(rng.random(rows) < 0.02),
            "region": rng.choice(["north", "south", "east", "west"], rows),
            "items": items,
            "total": (items * product.map(_UNIT_PRICES) * rng.lognormal(0, 0.15, rows)).round(2),
            "age": np.where(rng.random(rows) < 0.03, np.nan, age),
        }
    )
    for row_index, cells in zip(rng.permutation(rows), _OUTLIER_CELLS, strict=False):
        frame.loc[row_index, list(cells)] = list(cells.values())
    return frame

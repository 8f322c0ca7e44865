"""Writes a synthetic shop of a given size. It is for timing, and says nothing about quality."""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
from numpy.random import Generator
from numpy.typing import NDArray

Ids = NDArray[np.int64]

# Customer count, product count, event count, basket rate, purchase rate, search count.
# `paper` has the customer, product and row counts of the clickstream study.
SIZES = {
    "paper": (49_597, 278, 428_510, 0.0125, 0.0018, 100_000),
    "medium": (100_000, 10_000, 2_000_000, 0.08, 0.04, 500_000),
    "large": (1_000_000, 50_000, 20_000_000, 0.08, 0.04, 5_000_000),
}
SEGMENT_COUNT = 40
VOCABULARY_SIZE = 20_000
DAY_COUNT = 38
TIME_FORMAT = "%Y-%m-%d %H:%M:%S"


def sample_by_segment(rng: Generator, segments: Ids, size: int) -> Ids:
    """Samples Zipf-distributed ids below `size`, 70% of them from the customer's segment."""
    weights = 1 / (np.arange(size) + 10.0)
    samples = rng.choice(size, len(segments), p=weights / weights.sum())
    segment_samples = (samples // SEGMENT_COUNT * SEGMENT_COUNT + segments) % size
    return np.where(rng.random(len(segments)) < 0.7, segment_samples, samples)


def sample_timestamps(rng: Generator, count: int) -> NDArray[np.datetime64]:
    seconds = np.sort(rng.integers(0, DAY_COUNT * 86_400, count)).astype("timedelta64[s]")
    return np.asarray(np.datetime64("2024-05-01") + seconds, "datetime64[ms]")


def add_prefix(prefix: str, column: str) -> pl.Expr:
    return pl.format(prefix + "{}", pl.col(column)).alias(column)


def write_shop(size: str, output_directory: Path, seed: int) -> None:
    # The published results use seed 1, so the order of the `rng` calls must not change.
    customer_count, product_count, event_count, basket_rate, purchase_rate, search_count = SIZES[
        size
    ]
    rng = np.random.default_rng(seed)
    output_directory.mkdir(parents=True, exist_ok=True)
    segments, activity = (
        rng.integers(0, SEGMENT_COUNT, customer_count),
        rng.lognormal(0, 1.1, customer_count),
    )
    activity /= activity.sum()

    returning_customers = rng.choice(customer_count, event_count - customer_count, p=activity)
    customer_ids = np.concatenate([np.arange(customer_count), returning_customers])
    rng.shuffle(customer_ids)
    step = rng.choice(
        3, event_count, p=[1 - basket_rate - purchase_rate, basket_rate, purchase_rate]
    )
    timestamps, product_ids = (
        sample_timestamps(rng, event_count),
        sample_by_segment(rng, segments[customer_ids], product_count),
    )
    pl.DataFrame(
        {"time": timestamps, "customer": customer_ids, "product": product_ids, "step": step}
    ).with_columns(
        add_prefix("c", "customer"),
        add_prefix("p", "product"),
        pl.col("step").replace_strict({0: "click", 1: "basket", 2: "purchase"}),
    ).write_csv(output_directory / "events.csv", datetime_format=TIME_FORMAT)

    customer_ids = rng.choice(customer_count, search_count, p=activity)
    words = {name: sample_by_segment(rng, segments[customer_ids], VOCABULARY_SIZE) for name in "ab"}
    pl.DataFrame(
        {"time": sample_timestamps(rng, search_count), "customer": customer_ids, **words}
    ).select(
        "time", add_prefix("c", "customer"), pl.format("w{} w{}", "a", "b").alias("query")
    ).write_csv(output_directory / "searches.csv", datetime_format=TIME_FORMAT)

    ids = np.arange(product_count)
    features = {
        "image": ids % 5,
        "price": rng.integers(0, 3, product_count),
        "trend": ids % 2,
        "material": ids % SEGMENT_COUNT // 5,
    }
    pl.DataFrame({"product": ids, **features}).select(
        add_prefix("p", "product"), *(add_prefix(name, name) for name in features)
    ).write_csv(output_directory / "products.csv")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=SIZES)
    parser.add_argument("out", type=Path, help="the folder to write")
    parser.add_argument("seed", type=int, nargs="?", default=1)
    args = parser.parse_args()
    write_shop(args.size, args.out, args.seed)

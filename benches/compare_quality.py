"""Scores the default lists of reclens beside those of tuned peers, and prints a Markdown table."""

import argparse
import hashlib
import json
import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import polars as pl

from common import print_table, run_command


class DatasetSpec(NamedTuple):
    arguments: str
    validation_cutoff: str
    cutoff: str


GROCERY_ARGUMENTS = (
    "{data}/grocery/transactions.parquet --products {data}/grocery/products.parquet"
    " --grain product_type --features department,product_category,brand"
)
DATASETS = {
    "online-retail": DatasetSpec(
        "{data}/online-retail/online_retail.csv.gz", "2011-08-01", "2011-10-01"
    ),
    # The peers cannot use names, orders or prices, so this variant omits those columns.
    "online-retail-plain": DatasetSpec(
        "{data}/online-retail/events.parquet", "2011-08-01", "2011-10-01"
    ),
    "tmall": DatasetSpec("{data}/tmall/events.csv", "2013-06-16", "2013-07-16"),
    "grocery": DatasetSpec(GROCERY_ARGUMENTS, "2017-09-01", "2017-11-01"),
    "amazon-food": DatasetSpec("{data}/amazon-food/events.parquet", "2013-04-10", "2013-10-13"),
}
PEERS = {"peer-ease": "EASE", "peer-als": "ALS", "peer-knn": "BM25 item-kNN"}
INTERVAL_PATTERN = re.compile(r"(-?\d\.\d+) \((-?\d\.\d+) to (-?\d\.\d+)\)")


def generate_peer_lists(
    reclens: Path, arguments: list[str], dataset: DatasetSpec, output_directory: Path
) -> list[Path]:
    """Generates the peer lists that are missing or stale, and returns the paths of all."""
    with TemporaryDirectory() as split_directory:
        run_command(reclens, "split", *arguments, "-o", split_directory)
        train = pl.read_csv(Path(split_directory, "train.csv").read_bytes(), infer_schema=False)
    train = train.select("time", "customer", "product", "step").sort(pl.all())
    source = f"{dataset.validation_cutoff} {dataset.cutoff}\n{train.write_csv()}"
    digest = hashlib.sha256(source.encode()).hexdigest()

    files, digest_path = (
        [output_directory / f"{peer}.csv" for peer in PEERS],
        output_directory / "history.sha256",
    )
    if not digest_path.exists() or digest_path.read_text() != digest:
        output_directory.mkdir(parents=True, exist_ok=True)
        for file in files:
            file.unlink(missing_ok=True)
        digest_path.write_text(digest)
    for file in files:
        if not file.exists():
            # A lazy import, so that a run with cached lists does not load the peer libraries.
            from quality_peers import tune_and_recommend

            print(f"Tuning {file}", file=sys.stderr)
            lists = tune_and_recommend(file.stem, train, dataset.validation_cutoff, dataset.cutoff)
            # Write atomically, so that an interrupted run leaves no partial file in the cache.
            partial_path = file.with_suffix(".partial")
            lists.write_csv(partial_path)
            partial_path.replace(file)
    return files


def parse_difference(verdicts: str, generator: str, peer: str | None = None) -> str:
    """Parses the F1 of `generator` minus that of `peer`, or of the best baseline if None."""
    for line in verdicts.lower().splitlines():
        mentioned_peer = next((name for name in PEERS if name in line), None)
        if (
            generator in line
            and mentioned_peer == peer
            and (match := INTERVAL_PATTERN.search(line))
        ):
            mean, low, high = match.groups()
            # The verdict states the better model's margin, so negate it if that is the other.
            if f"beats {generator}" in line or f"than {generator}" in line:
                mean, low, high = (f"-{x}".removeprefix("--") for x in (mean, high, low))
            return f"{mean} ({low} to {high})"
    sys.exit(f"reclens did not compare {generator} with {peer or 'a baseline'}:\n{verdicts}")


def evaluate_dataset(
    name: str, reclens: Path, data_directory: Path, output_directory: Path
) -> dict[str, str]:
    dataset = DATASETS[name]
    arguments = [argument.format(data=data_directory) for argument in dataset.arguments.split()]
    arguments += ["--cut", dataset.cutoff]
    lists = [
        f"--lists={file}"
        for file in generate_peer_lists(reclens, arguments, dataset, output_directory / name)
    ]
    evaluation = run_command(reclens, "evaluate", *arguments, *lists, "--format", "json")
    repeats_evaluation = run_command(reclens, "evaluate", *arguments, "--repeats")

    rows = {row["generator"]: row for row in json.loads(evaluation.stdout)}
    (generator,) = rows.keys() - PEERS.keys()
    best_peer_f1 = max(rows[peer]["f1"] for peer in PEERS)
    return {
        "Scored customers": f"{rows[generator]['customers']:,}",
        f"`{generator}`": f"{rows[generator]['f1']:.4f}",
        **{title: f"{rows[peer]['f1']:.4f}" for peer, title in PEERS.items()},
        f"`{generator}` over the best peer": f"{rows[generator]['f1'] / best_peer_f1:.2f} times",
        **{
            f"`{generator}` less {title}": parse_difference(evaluation.stderr, generator, peer)
            for peer, title in PEERS.items()
        },
        f"`{generator}` less the strongest baseline": parse_difference(
            evaluation.stderr, generator
        ),
        "The same with `--repeats`": parse_difference(repeats_evaluation.stderr, generator),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reclens", type=Path, help="the binary")
    parser.add_argument("data", type=Path, help="the folder that prepare_data.py wrote to")
    parser.add_argument("out", type=Path, help="where the peers' lists are kept for the next run")
    parser.add_argument("--sets", nargs="+", choices=DATASETS, default=list(DATASETS))
    args = parser.parse_args()
    if not args.reclens.is_file():
        parser.error(f"there is no {args.reclens}")
    columns = [
        evaluate_dataset(name, args.reclens.resolve(), args.data, args.out) for name in args.sets
    ]
    rows = ([title, *(cells[title] for cells in columns)] for title in columns[0])
    print_table(["F1 of the top 10", *args.sets], rows)


if __name__ == "__main__":
    main()

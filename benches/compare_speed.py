"""Times reclens and its peers in alternating rounds, and prints a Markdown table."""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import polars as pl

from common import print_table, run_command

SEARCH_COMMAND = "neighbors --pool everyone -k 15"
TRAIN_COMMAND = "neighbors --similarity keywords --dimensions 64 --epochs 20 --embedding"
STAGES_BEFORE_OUTPUT = ("load", "clusters", "embed", "neighbors", "generate")


class Job(NamedTuple):
    title: str
    command: str
    stages: tuple[str, ...] = ()
    """The `--timings` stages to sum. If empty, the wall time of the process is measured."""


JOBS = {
    "load": Job(
        "Loading, against polars and SciPy", "recommend --generator popular -n 1", ("load",)
    ),
    "neighbors": Job("Sparse neighbors, against similaripy", SEARCH_COMMAND, ("neighbors",)),
    "keywords": Job(
        "Keyword neighbors, against faiss",
        f"{SEARCH_COMMAND} --similarity keywords",
        ("neighbors",),
    ),
    "dbow": Job("Doc2Vec `dbow`, against gensim", f"{TRAIN_COMMAND} dbow", ("embed",)),
    "dm": Job("Doc2Vec `dm`, against gensim", f"{TRAIN_COMMAND} dm", ("embed",)),
    "mfp": Job(
        "File to `mfp` lists, against polars and similaripy",
        "recommend --generator mfp -k 15",
        STAGES_BEFORE_OUTPUT,
    ),
    "default": Job("File to default lists, against polars and ALS", "recommend"),
    "tune": Job("`tune`, against polars and one ALS", "tune"),
}
SEARCH_JOBS = ("keywords", "dbow", "dm")


def select_blas_kernels() -> None:
    """Sets OPENBLAS_CORETYPE, since the OpenBLAS in faiss disables AVX on an unrecognized CPU."""
    cpuinfo_path = Path("/proc/cpuinfo")
    flags = cpuinfo_path.read_text().split() if cpuinfo_path.exists() else []
    if "avx2" in flags:
        os.environ["OPENBLAS_CORETYPE"] = "SkylakeX" if "avx512bw" in flags else "Haswell"


def create_reclens_timer(
    name: str, reclens: Path, shop_directory: Path, scratch_directory: Path
) -> Callable[[], float]:
    job = JOBS[name]
    data = shop_directory / "events.csv" if name == "load" else shop_directory
    options = ["--timings", "-o", str(scratch_directory / "result.csv")]
    if job.stages == ("embed",):
        # Query one customer: all vectors are still trained, and the search is not timed.
        first_customer = pl.read_csv(shop_directory / "searches.csv", n_rows=1, infer_schema=False)[
            "customer"
        ][0]
        options += ["--customer", first_customer]

    def measure_seconds() -> float:
        start = time.perf_counter()
        stderr = run_command(reclens, *job.command.split(), data, *options).stderr
        wall_time = time.perf_counter() - start
        stages: dict[str, float] = json.loads(stderr.splitlines()[-1])
        return sum(stages[stage] for stage in job.stages) if job.stages else wall_time

    return measure_seconds


def create_peer_timer(
    name: str, shop_directory: Path, scratch_directory: Path
) -> Callable[[], float]:
    import speed_peers as peers

    if name in ("dbow", "dm"):
        workload = peers.prepare_doc2vec(
            shop_directory, scratch_directory, name == "dm", pl.thread_pool_size()
        )
    else:
        jobs = {
            "load": peers.prepare_load,
            "neighbors": peers.prepare_neighbors,
            "keywords": peers.prepare_keywords,
        }
        workload = (
            jobs
            | {"mfp": peers.prepare_mfp, "default": peers.prepare_als, "tune": peers.prepare_als}
        )[name](shop_directory)

    def measure_seconds() -> float:
        start = time.perf_counter()
        workload()
        return time.perf_counter() - start

    return measure_seconds


def measure_after_cooldown(timer: Callable[[], float]) -> float:
    # Idle OpenMP and OpenBLAS threads busy-wait briefly, which would slow the next run.
    time.sleep(0.3)
    return timer()


def compare_job(name: str, reclens: Path, shop_directory: Path, round_count: int) -> list[str]:
    with TemporaryDirectory() as directory:
        reclens_timer, peer_timer = (
            create_reclens_timer(name, reclens, shop_directory, Path(directory)),
            create_peer_timer(name, shop_directory, Path(directory)),
        )
        pairs = [
            (measure_after_cooldown(reclens_timer), measure_after_cooldown(peer_timer))
            for _ in range(round_count)
        ]
    reclens_best, peer_best = (min(durations) for durations in zip(*pairs, strict=True))
    median_ratio = median(peer_time / reclens_time for reclens_time, peer_time in pairs)
    return [
        JOBS[name].title,
        f"{reclens_best:.3f}",
        f"{peer_best:.3f}",
        f"{peer_best / reclens_best:.2f}",
        f"{median_ratio:.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reclens", type=Path, help="a release build")
    parser.add_argument("shop", type=Path, help="a folder with events.csv, and maybe searches.csv")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, help="default: all that the shop allows")
    parser.add_argument("--rounds", type=int, default=5, help="default: 5")
    parser.add_argument("--avx2", action="store_true", help="hold both sides to AVX2")
    args = parser.parse_args()

    has_searches = (args.shop / "searches.csv").is_file()
    available_jobs = [name for name in JOBS if has_searches or name not in SEARCH_JOBS]
    names = args.jobs or available_jobs
    for file in (args.reclens, args.shop / "events.csv"):
        if not file.is_file():
            parser.error(f"there is no {file}")
    if not set(names) <= set(available_jobs):
        parser.error(f"{', '.join(SEARCH_JOBS)} need a searches.csv in {args.shop}")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")

    wrapper = Path(__file__).resolve().with_name("avx2.sh")
    is_avx2_only = "AVX2_ONLY" in os.environ
    if args.avx2 and not is_avx2_only:
        # The wrapper checks that it can restrict a binary to AVX2 only for its direct child.
        run_command(wrapper, args.reclens.resolve(), "--version")
        os.execv(wrapper, [str(wrapper), sys.executable, *sys.argv])
    if not is_avx2_only:
        select_blas_kernels()
    # OpenBLAS reads OPENBLAS_CORETYPE at load time, so this import must follow it.
    from speed_peers import format_instruction_sets

    instruction_sets = format_instruction_sets()
    print(f"{args.shop.resolve().name}, on {pl.thread_pool_size()} cores; {instruction_sets}.")
    print(f"The best seconds of {args.rounds} rounds. A ratio is the peer's time over ours.\n")
    rows = (compare_job(name, args.reclens.resolve(), args.shop, args.rounds) for name in names)
    print_table(["Job", "Ours", "Peer", "Ratio", "Median ratio"], rows)


if __name__ == "__main__":
    main()

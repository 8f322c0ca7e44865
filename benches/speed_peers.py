"""The peer workload for each benchmark job, using the fastest known library."""

from collections.abc import Callable
from pathlib import Path

import faiss
import numpy as np
import polars as pl
import scipy.sparse as sp
import similaripy
from gensim.models.doc2vec import Doc2Vec
from implicit.als import AlternatingLeastSquares
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_info, threadpool_limits

# Each `prepare_*` function builds its input, and returns the callable to time.
Workload = Callable[[], object]

NEIGHBOR_COUNT = 15 + 1  # The peers return the query customer too; reclens excludes it.
TOP_K = 10


def format_instruction_sets() -> str:
    """Formats the SIMD kernels that faiss and OpenBLAS selected, to reveal a slow fallback."""
    kernels = {str(pool["architecture"]) for pool in threadpool_info() if "architecture" in pool}
    return f"faiss uses {faiss.SIMDConfig.get_level_name()}, OpenBLAS {'/'.join(sorted(kernels))}"


def read_counts(shop_directory: Path) -> dict[str, sp.csr_matrix]:
    """Reads events.csv into one customer-by-product count matrix per step."""
    ids = ("customer", "product")
    events = pl.read_csv(shop_directory / "events.csv", infer_schema=False).select(
        pl.col("time").str.to_datetime(),
        *(pl.col(name).cast(pl.Categorical(pl.Categories.random())).to_physical() for name in ids),
        "step",
    )
    shape = events.select(pl.col(ids).max() + 1).row(0)
    return {
        step: sp.csr_matrix((np.ones(len(rows), "f4"), (rows["customer"], rows["product"])), shape)
        for (step,), rows in events.group_by("step")
    }


def build_profiles(counts: dict[str, sp.csr_matrix]) -> sp.csr_matrix:
    """Returns L2-normalized rows, whose dot product is a cosine: cheaper than Pearson's r."""
    return normalize(sum(normalize(step, "max") for step in counts.values())).tocsr()


def read_documents(shop_directory: Path) -> pl.Series:
    searches = pl.read_csv(shop_directory / "searches.csv", infer_schema=False)
    texts = searches.group_by("customer", maintain_order=True).agg(pl.col("query").str.join(" "))
    return texts["query"].str.to_lowercase()


def prepare_load(shop_directory: Path) -> Workload:
    return lambda: read_counts(shop_directory)


def prepare_neighbors(shop_directory: Path) -> Workload:
    rows = build_profiles(read_counts(shop_directory))
    columns = rows.T.tocsr()
    return lambda: similaripy.dot_product(rows, columns, k=NEIGHBOR_COUNT, verbose=False)


def prepare_keywords(shop_directory: Path) -> Workload:
    # The search is exhaustive, so its duration is almost independent of the vectors' values.
    points = (
        np.random.default_rng(0).normal(size=(len(read_documents(shop_directory)), 64)).astype("f4")
    )
    return lambda: faiss.knn(points, points, NEIGHBOR_COUNT)


def prepare_doc2vec(
    shop_directory: Path, scratch_directory: Path, dm: bool, worker_count: int
) -> Workload:
    # gensim scales to all cores only with `corpus_file`.
    corpus = scratch_directory / "documents.txt"
    corpus.write_text(
        "".join(text + "\n" for text in read_documents(shop_directory)), encoding="utf-8"
    )
    reclens_parameters = {"vector_size": 64, "epochs": 20, "negative": 5, "window": 5, "sample": 0}
    return lambda: Doc2Vec(
        corpus_file=str(corpus), dm=dm, min_count=1, workers=worker_count, **reclens_parameters
    )


def prepare_mfp(shop_directory: Path) -> Workload:
    def recommend() -> object:
        counts = read_counts(shop_directory)
        purchases, rows = counts["purchase"], build_profiles(counts)
        buyers = np.flatnonzero(np.diff(purchases.indptr))
        neighbors = similaripy.dot_product(
            rows, rows[buyers].T.tocsr(), k=NEIGHBOR_COUNT, verbose=False
        ).tocsr()
        neighbors.data[:] = neighbors.data > 0
        return similaripy.dot_product(
            neighbors, purchases[buyers], k=TOP_K, filter_cols=purchases, verbose=False
        )

    return recommend


def prepare_als(shop_directory: Path) -> Workload:
    def recommend() -> object:
        counts = sp.csr_matrix(sum(read_counts(shop_directory).values()))
        # implicit has its own thread pool, and warns that BLAS threads oversubscribe the CPU.
        with threadpool_limits(1, "blas"):
            model = AlternatingLeastSquares(64, iterations=15, random_state=0)
            model.fit(counts, show_progress=False)
            return model.recommend(np.arange(counts.shape[0]), counts, N=TOP_K)

    return recommend

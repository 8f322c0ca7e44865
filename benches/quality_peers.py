"""Reference recommenders, each tuned on a validation window and then refitted."""

import sys
import warnings
from collections.abc import Callable
from datetime import datetime
from functools import partial
from itertools import product

import numpy as np
import polars as pl
import scipy.sparse as sp
from implicit.als import AlternatingLeastSquares
from implicit.nearest_neighbours import BM25Recommender
from numpy.typing import NDArray
from scipy.linalg import inv
from threadpoolctl import threadpool_limits

Rows = NDArray[np.int64]
Scorer = Callable[[Rows], NDArray[np.floating]]
Model = Callable[[sp.csr_matrix], Scorer]

TOP_K = 10
BATCH_SIZE = 1000  # Customers per batch. The full score matrix would need gigabytes.
MAX_EASE_PRODUCTS = 9000  # By popularity. A larger dense inverse takes minutes.


def fit_ease(interactions: sp.csr_matrix, penalty: float) -> Scorer:
    top_products = np.sort(np.argsort(-interactions.getnnz(0), kind="stable")[:MAX_EASE_PRODUCTS])
    top_interactions = interactions[:, top_products].astype("f4")
    gram = (top_interactions.T @ top_interactions).toarray() + penalty * np.eye(
        len(top_products), dtype="f4"
    )
    inverse = inv(gram, assume_a="pos")
    weights = np.ascontiguousarray(-inverse / np.diag(inverse))
    np.fill_diagonal(weights, 0)

    def score_rows(rows: Rows) -> NDArray[np.floating]:
        scores = np.zeros((len(rows), interactions.shape[1]), "f4")
        scores[:, top_products] = top_interactions[rows] @ weights
        return scores

    return score_rows


def fit_item_knn(interactions: sp.csr_matrix, k: int) -> Scorer:
    model = BM25Recommender(K=k)
    # implicit warns about the format of a matrix that it builds internally.
    with warnings.catch_warnings(action="ignore"):
        model.fit(interactions, show_progress=False)
    return lambda rows: (interactions[rows] @ model.similarity).toarray()


def fit_als(interactions: sp.csr_matrix, factors: int, penalty: float, alpha: float) -> Scorer:
    # implicit multiplies by alpha, so this gives the standard confidence, 1 + alpha * count.
    confidence = interactions.copy()
    confidence.data += 1 / alpha
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(factors, penalty, alpha=alpha, random_state=0)
        model.fit(confidence, show_progress=False)
    return lambda rows: model.user_factors[rows] @ model.item_factors.T


MODELS: dict[str, list[partial[Scorer]]] = {
    "peer-ease": [partial(fit_ease, penalty=penalty) for penalty in (100, 500, 2500)],
    "peer-als": [
        partial(fit_als, factors=factors, penalty=penalty, alpha=alpha)
        for factors, penalty, alpha in product((16, 64), (10, 60), (2, 8))
    ],
    "peer-knn": [partial(fit_item_knn, k=k) for k in (20, 100, 400)],
}
# Pairs of a count transform and a half-life, which is a fraction of the training period.
PREPROCESSING_GRID = list(product(("binary", "log"), (np.inf, 0.15)))


class TemporalSplit:
    """The training events before `cutoff`, and their customers' first purchases after it."""

    def __init__(self, events: pl.DataFrame, cutoff: datetime) -> None:
        time = pl.col("time")
        train = events.filter(time < cutoff).with_columns(
            row=pl.col("customer").rank("dense").cast(pl.Int64) - 1,
            column=pl.col("product").rank("dense").cast(pl.Int64) - 1,
            age=(cutoff - time) / (cutoff - time.min()),
        )
        self.customers = train["customer"].unique().sort()
        self.products = train["product"].unique().sort()
        self.coordinates = train["row"].to_numpy(), train["column"].to_numpy()
        self.age = train["age"].to_numpy()
        is_purchase = pl.col("step") == "purchase"
        self.purchased = (
            self.build_matrix((train["step"] == "purchase").to_numpy().astype(float)) > 0
        )
        self.test_set = (
            events.filter(
                time >= cutoff, is_purchase, pl.col("customer").is_in(self.customers.implode())
            )
            .select("customer", "product")
            .unique()
            .join(train.filter(is_purchase), on=["customer", "product"], how="anti")
            .with_columns(size=pl.len().over("customer"))
        )

    def build_matrix(self, weights: NDArray[np.floating]) -> sp.csr_matrix:
        return sp.csr_matrix((weights, self.coordinates))

    def fit(self, model: Model, transform: str, half_life: float) -> Scorer:
        counts = self.build_matrix(0.5 ** (self.age / half_life))
        return model(counts.minimum(1) if transform == "binary" else counts.log1p())

    def recommend(self, score_rows: Scorer, customers: pl.Series) -> pl.DataFrame:
        customer_rows = np.flatnonzero(self.customers.is_in(customers.implode()))
        parts = []
        for rows in np.split(customer_rows, range(BATCH_SIZE, len(customer_rows), BATCH_SIZE)):
            scores = score_rows(rows)
            scores[self.purchased[rows].nonzero()] = -np.inf
            top = np.argpartition(-scores, TOP_K, axis=1)[:, :TOP_K]
            part = {
                "customer": self.customers.gather(rows.repeat(TOP_K)),
                "product": self.products.gather(top.ravel()),
                "score": np.take_along_axis(scores, top, axis=1).ravel(),
            }
            parts.append(pl.DataFrame(part))
        return pl.concat(parts)

    def compute_f1(self, score_rows: Scorer) -> float:
        """Returns the F1 of docs/method.md, for tuning only; reclens scores the final lists."""
        test_customers = self.test_set["customer"].unique()
        hits = self.test_set.join(
            self.recommend(score_rows, test_customers), on=["customer", "product"]
        )
        # Sort first, so that the floating-point sum is deterministic and ties break equally.
        return float(np.sum(2 / (TOP_K + hits["size"].sort().to_numpy()))) / len(test_customers)


def tune_and_recommend(
    name: str, train: pl.DataFrame, validation_cutoff: str, cutoff: str
) -> pl.DataFrame:
    """Returns each customer's top 10, fitted on `train`, the training set of `reclens split`."""
    events = train.with_columns(pl.col("time").str.to_datetime())
    validation, final = (
        TemporalSplit(events, datetime.fromisoformat(text)) for text in (validation_cutoff, cutoff)
    )
    candidates = product(PREPROCESSING_GRID, MODELS[name])
    preprocessing, model = max(
        candidates,
        key=lambda candidate: validation.compute_f1(validation.fit(candidate[1], *candidate[0])),
    )
    print(
        f"{name}: {preprocessing[0]} counts, half-life {preprocessing[1]}, {model.keywords}",
        file=sys.stderr,
    )
    return final.recommend(final.fit(model, *preprocessing), final.customers)

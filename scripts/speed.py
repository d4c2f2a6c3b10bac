"""Times Kindred and the fastest peers on the same work, in one run.

pip install -r scripts/requirements-peers.txt -r scripts/requirements-ci.txt
python scripts/speed.py target/release EVENTS.csv.gz [CASE...] [--factors N]

Kindred's side is the whole `kindred train` process: loading, fitting and storing. A peer's is its fit alone, with the
matrix already in memory. Each is the best of up to five runs, begun within three seconds.
For the peers' best BLAS, leave OPENBLAS_CORETYPE unset.
"""

from __future__ import annotations

import argparse
import http.client
import io
import json
import os
import sqlite3
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from typing import Any

import implicit
import lightfm
import lightgbm
import numpy as np
import pandas as pd
import scipy.sparse as sp
import xgboost
from calls import MOST_CALLS, median_ms, over_json
from sklearn.decomposition import NMF
from sklearn.utils.extmath import randomized_svd
from tasks import Kindred, report, scratch
from threadpoolctl import threadpool_limits

MOST_RUNS, SECONDS_PER_CASE = 5, 3


@dataclass
class Race:
    build: Path
    events: Path
    kindred: Kindred
    factors: int | None

    def read(self) -> sp.csr_matrix:
        events = pd.read_csv(self.events, usecols=lambda name: name in ("user", "item", "value"))
        cells = tuple(events[column].factorize()[0] for column in ("user", "item"))
        return sp.csr_matrix((events.get("value", np.ones(len(events))), cells), dtype=np.float32)

    @cached_property
    def counts(self) -> sp.csr_matrix:
        return self.read()

    def reading(self) -> None:
        """What is in each of Kindred's times and in none of the peers'."""
        show("reading the events", self.train("random"), "pandas", self.timed(self.read))

    def timed(self, work: Callable[[], object]) -> float:
        seconds: list[float] = []
        while len(seconds) < MOST_RUNS and sum(seconds) < SECONDS_PER_CASE:
            start = time.perf_counter()
            work()
            seconds.append(time.perf_counter() - start)
        return min(seconds)

    def train(self, algorithm: str, *where: str, **settings: object) -> float:
        flags = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
        return self.timed(lambda: self.kindred("train", algorithm, "--algorithm", algorithm, *where, *flags))

    def cold_and_held(self, algorithm: str, peer: str, theirs: float, **settings: object) -> None:
        """For fits so short that reading the events decides them: also on a server, which holds the events."""
        show(algorithm, self.train(algorithm, **settings), peer, theirs)
        with self.kindred.serving(until_ready=True) as address:
            self.kindred.wait_until_idle()
            show(f"{algorithm}, on a server", self.train(algorithm, "--server", address, **settings), peer, theirs)

    def ingest(self) -> None:
        """The peer fills one bare table, without an index or a check for repeats."""

        def ours() -> None:
            with scratch(self.build / "kindred") as kindred:
                kindred("import", "events", self.events)

        def theirs() -> None:
            with tempfile.TemporaryDirectory() as folder:
                pd.read_csv(self.events).to_sql("events", sqlite3.connect(f"{folder}/events.db"), index=False)

        show("import", self.timed(ours), "pandas", self.timed(theirs))

    def als(self) -> None:
        x, shared = self.counts, {"factors": self.factors or 128, "regularization": 5, "alpha": 2, "iterations": 30}
        with threadpool_limits(limits=1, user_api="blas"):
            model = implicit.als.AlternatingLeastSquares(**shared)

            def fit() -> None:
                model.user_factors = model.item_factors = None
                model.fit(x, show_progress=False)

            theirs = self.timed(fit)
            listing = self.timed(lambda: model.recommend(np.arange(x.shape[0]), x, N=10))
            alike = median_ms(lambda asked: model.similar_items(asked["n"], N=10), ({"n": n} for n in count()))
        show("als", self.train("als", tolerance=0, **shared), "implicit", theirs)
        with self.kindred.serving() as address:
            seconds = float(subprocess.check_output([self.build / "examples/all_users", address, "als"]))
            send = over_json(http.client.HTTPConnection(address), "/kindred.v1.RecommendationService/FindSimilar")
            items = pd.read_csv(self.events, usecols=["item"], dtype=str, nrows=MOST_CALLS)["item"]
            ours = median_ms(send, ({"model": "als", "like": [{"id": item}]} for item in items))
        show("top 10 for all users", seconds, "implicit", listing)
        show("similar items, as JSON", ours / 1e3, "implicit", alike / 1e3)

    def nmf(self) -> None:
        x, factors = self.counts.log1p(), self.factors or 64
        model = NMF(factors, init="nndsvda", solver="cd", max_iter=50, tol=0, random_state=0)
        theirs = self.timed(lambda: model.fit(x))
        show("nmf", self.train("nmf", factors=factors, iterations=50, tolerance=0), "scikit-learn", theirs)
        error = json.loads(self.kindred("models", "nmf", "--json"))["figures"]["error"]
        report("nmf's error", error=round(error, 2), peer_error=round(float(model.reconstruction_err_), 2))

    def hybrid(self) -> None:
        x, factors = self.counts.sign().tocoo(), self.factors or 64
        model = lightfm.LightFM(factors, loss="warp", max_sampled=10)
        theirs = self.timed(lambda: model.fit(x, epochs=15, num_threads=len(os.sched_getaffinity(0))))
        ours = self.train("hybrid", factors=factors, iterations=15, max_sampled=10, tolerance=0)
        show("hybrid", ours, "LightFM", theirs)

    def knn(self) -> None:
        x, model = self.counts.astype(np.float64), implicit.nearest_neighbours.CosineRecommender(K=100)
        theirs = self.timed(lambda: model.fit(x, show_progress=False))
        self.cold_and_held("knn", "implicit", theirs, neighbours=100)

    def ease(self) -> None:
        x = self.counts.log1p()
        x = x[:, np.argsort(-x.getnnz(0))[:10_000]]
        theirs = self.timed(lambda: np.linalg.inv((x.T @ x).toarray() + 400 * np.eye(x.shape[1], dtype=np.float32)))
        show("ease", self.train("ease", regularization=400, max_items=10_000), "NumPy", theirs)

    def svd(self) -> None:
        x, factors = self.counts.log1p(), self.factors or 64
        theirs = self.timed(lambda: randomized_svd(x, factors, n_iter=8, random_state=0))
        self.cold_and_held("svd", "scikit-learn", theirs, factors=factors, iterations=8, tolerance=0)

    def ranker(self) -> None:
        """The peers get the rows ready made. Kindred's time includes replaying history to make them."""
        rows = pd.read_csv(io.StringIO(self.kindred("rows", "--algorithm", "ranker")), low_memory=False)
        x, labels = rows.iloc[:, 8:].to_numpy(np.float32), rows["label"].rank(method="dense").clip(upper=10) - 1
        groups = rows.groupby("request", sort=False).size()
        shared: dict[str, Any] = {"n_estimators": 250, "max_depth": 5, "learning_rate": 0.09, "max_bin": 64}
        shared["colsample_bytree"] = 0.5
        peers: dict[str, Any] = {
            "XGBoost": xgboost.XGBRanker(lambdarank_num_pair_per_sample=20, **shared),
            "LightGBM": lightgbm.LGBMRanker(lambdarank_truncation_level=20, verbose=-1, **shared),
        }
        ours = self.train("ranker", tolerance=0)
        growing = json.loads(self.kindred("models", "ranker", "--json"))["figures"]["seconds_for_trees"]
        for name, peer in peers.items():
            theirs = self.timed(partial(peer.fit, x, labels.astype(int), group=groups))
            show("ranker", ours, name, theirs)
            show("its trees alone, from the same rows", growing, name, theirs)

    def run(self, cases: Sequence[str] = ()) -> None:
        warnings.simplefilter("ignore", implicit.utils.ParameterWarning)
        self.kindred("import", "events", self.events)
        for case in ("ingest", "reading", "als", "nmf", "svd", "hybrid", "knn", "ease", "ranker"):
            if not cases or case in cases:
                getattr(self, case)()


def show(work: str, ours: float, peer: str, theirs: float) -> None:
    report(work, seconds=round(ours, 4), peer=peer, peer_seconds=round(theirs, 4), lead=round(theirs / ours, 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("events", type=Path)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--factors", type=int)
    options = parser.parse_args()
    with scratch(options.build / "kindred") as kindred:
        Race(options.build, options.events, kindred, options.factors).run(options.cases)


if __name__ == "__main__":
    main()

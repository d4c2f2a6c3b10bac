"""Times Kindred and the fastest peers on the same work, in one run.

pip install -r scripts/requirements-peers.txt
python scripts/speed.py target/release EVENTS.csv.gz [CASE...] [--factors N]

Kindred's side is the whole `kindred train` process: loading, fitting and storing. A peer's is its fit alone, with the
matrix already in memory. Each is the best of `--repeats` runs. For the peers' best BLAS, leave OPENBLAS_CORETYPE unset.
"""

from __future__ import annotations

import argparse
import io
import json
import os
import sqlite3
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import implicit
import lightfm
import lightgbm
import numpy as np
import pandas as pd
import scipy.sparse as sp
import xgboost
from sklearn.decomposition import NMF
from tasks import Kindred, scratch
from threadpoolctl import threadpool_limits


@dataclass
class Race:
    build: Path
    events: Path
    kindred: Kindred
    factors: int | None
    repeats: int

    @cached_property
    def counts(self) -> sp.csr_matrix:
        events = pd.read_csv(self.events, usecols=["user", "item"])
        cells = tuple(events[column].factorize()[0] for column in ("user", "item"))
        return sp.csr_matrix((np.ones(len(events), np.float32), cells))

    def timed(self, work: Callable[[], object]) -> float:
        def once() -> float:
            start = time.perf_counter()
            work()
            return time.perf_counter() - start

        return min(once() for _ in range(self.repeats))

    def train(self, algorithm: str, **settings: object) -> float:
        flags = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
        return self.timed(lambda: self.kindred("train", algorithm, "--algorithm", algorithm, *flags))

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
            theirs = self.timed(lambda: model.fit(x, show_progress=False))
            listing = self.timed(lambda: model.recommend(np.arange(x.shape[0]), x, N=10))
        show("als", self.train("als", tolerance=0, **shared), "implicit", theirs)
        with self.kindred.serving() as address:
            seconds = float(subprocess.check_output([self.build / "examples/all_users", address, "als"]))
        show("top 10 for all users", seconds, "implicit", listing)
        cold = self.timed(lambda: self.kindred("recommend", "--model", "als"))
        print(f"one cold recommend: {cold:.2f} s", flush=True)

    def nmf(self) -> None:
        x, factors = self.counts.log1p(), self.factors or 64
        model = NMF(factors, init="nndsvda", solver="cd", max_iter=50, tol=0, random_state=0)
        theirs = self.timed(lambda: model.fit(x))
        show("nmf", self.train("nmf", factors=factors, iterations=50, tolerance=0), "scikit-learn", theirs)
        error = json.loads(self.kindred("models", "nmf", "--json"))["figures"]["error"]
        print(f"nmf's error: {error:.2f}, scikit-learn {model.reconstruction_err_:.2f}", flush=True)

    def hybrid(self) -> None:
        x, factors = self.counts.sign().tocoo(), self.factors or 64
        model = lightfm.LightFM(factors, loss="warp", max_sampled=10)
        theirs = self.timed(lambda: model.fit(x, epochs=15, num_threads=len(os.sched_getaffinity(0))))
        ours = self.train("hybrid", factors=factors, iterations=15, max_sampled=10, tolerance=0)
        show("hybrid", ours, "LightFM", theirs)

    def knn(self) -> None:
        x, model = self.counts.astype(np.float64), implicit.nearest_neighbours.CosineRecommender(K=100)
        theirs = self.timed(lambda: model.fit(x, show_progress=False))
        show("knn", self.train("knn", neighbours=100), "implicit", theirs)

    def ease(self) -> None:
        x = self.counts.log1p()
        x = x[:, np.argsort(-x.getnnz(0))[:10_000]]
        theirs = self.timed(lambda: np.linalg.inv((x.T @ x).toarray() + 400 * np.eye(x.shape[1], dtype=np.float32)))
        show("ease", self.train("ease", regularization=400, max_items=10_000), "NumPy", theirs)

    def trees(self) -> None:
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
        for name, peer in peers.items():
            show("trees", ours, name, self.timed(partial(peer.fit, x, labels.astype(int), group=groups)))

    def run(self, cases: Sequence[str] = ()) -> None:
        for case in cases or ("ingest", "als", "nmf", "hybrid", "knn", "ease", "trees"):
            getattr(self, case)()


def show(work: str, ours: float, peer: str, theirs: float) -> None:
    print(f"{work}: {ours:.3f} s, {peer} {theirs:.3f} s, {theirs / ours:.1f}x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("events", type=Path)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--factors", type=int)
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    with scratch(options.build / "kindred") as kindred:
        kindred("import", "events", options.events)
        Race(options.build, options.events, kindred, options.factors, options.repeats).run(options.cases)


if __name__ == "__main__":
    main()

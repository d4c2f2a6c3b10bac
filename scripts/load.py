"""A server under load over loopback, with varied users, beside implicit and faiss. Needs two cores and taskset.

cargo build --release --bins --examples
python scripts/load.py target/release task TASK_FOLDER
python scripts/load.py target/release catalogue [ALGORITHM]
"""

from __future__ import annotations

import io
import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import pandas as pd
from implicit.als import AlternatingLeastSquares
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from tasks import Figures, Kindred, Task, report, scratch
from threadpoolctl import threadpool_limits

Array = NDArray[Any]
ITEMS, USERS, EVENTS, TASTES = 1_000_000, 200_000, 8_000_000, 2_000
CHECKED_USERS = 1_000


def load(build: Path, address: str, model: str, users: Path, *flags: object, core: str = "1") -> Figures:
    command = ["taskset", "-c", core, build / "examples/load", address, model, users, *flags]
    return dict(json.loads(subprocess.check_output([str(word) for word in command])))


def table(text: str) -> pd.DataFrame:
    return pd.read_csv(io.StringIO(text), dtype={"id": str, "query": str, "item": str})


def vectors(kindred: Kindred, kind: str, model: str) -> pd.DataFrame:
    return table(kindred("vectors", kind, "--model", model)).set_index("id").astype(np.float32)


def lists(kindred: Kindred, address: str, model: str, users: pd.Index, *flags: str) -> pd.Series:
    """What the server recommends to each user, seen items included."""
    queries = kindred.data / "queries.csv"
    pd.DataFrame({"query": users, "user": users}).to_csv(queries, index=False)
    asked = ["--model", model, "--queries", queries, "--allow-seen", "--server", address]
    return table(kindred("recommend", *asked, *flags)).groupby("query")["item"].agg(list)[users]


def recall(found: list[Array], users: Array, items: Array) -> float:
    """The share of a plain scan's top 10 that was found, where `found` has rows of `items`. Ties count."""
    hits = 0
    for rows, user in zip(found, users, strict=True):
        scores = items @ user
        tenth = np.partition(scores, -10)[-10]
        hits += int((scores[[row for row in rows if row >= 0]] >= tenth - 1e-6 * abs(tenth)).sum())
    return round(hits / (10 * len(users)), 4)


def served_recall(listed: pd.Series, users: pd.DataFrame, items: pd.DataFrame) -> float:
    return recall([items.index.get_indexer(ids) for ids in listed], users.to_numpy(), items.to_numpy())


def implicit_rate(task: Task) -> float:
    events = pd.read_csv(task.folder / "events.csv.gz", usecols=["user", "item"])
    rows, columns = (pd.factorize(events[side])[0] for side in ("user", "item"))
    matrix = csr_matrix((np.ones(len(events), np.float32), (rows, columns)))
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(factors=128, iterations=3, random_state=0)
        model.fit(matrix, show_progress=False)
        start = time.perf_counter()
        for user in range(CHECKED_USERS):
            model.recommend(user, matrix[user], N=10)
        return CHECKED_USERS / (time.perf_counter() - start)


def on_a_task(build: Path, task: Task) -> None:
    peer = implicit_rate(task)
    report("implicit, in process", per_second=round(peer))
    with scratch(build / "kindred") as kindred:
        task.load(kindred)
        kindred("train", "als", "--algorithm", "als", "--set", "factors=128")
        kindred("train", "auto")
        users, items = (vectors(kindred, kind, "als") for kind in ("users", "items"))
        asked = kindred.data / "users.txt"
        asked.write_text("\n".join(users.sample(frac=1, random_state=0).index))
        rates = {}
        with kindred.serving(cores="0") as address:
            listed = lists(kindred, address, "als", users.index)
            report("als, beside a plain scan", recall=served_recall(listed, users, items))
            for model in ("als", "auto"):
                rates[model] = load(build, address, model, asked)["per_second"]
                report(f"{model}, full load", per_second=rates[model], lead=round(rates[model] / peer, 2))
                report(f"{model}, half load", **load(build, address, model, asked, "--rate", rates[model] / 2))
        with kindred.serving() as address:
            stop = threading.Event()

            def repeat(command: Callable[[int], list[object]]) -> None:
                for n in range(1_000):
                    if not stop.is_set():
                        kindred(*command(n), "--server", address)

            commands: list[Callable[[int], list[object]]] = [
                lambda _: ["train", "other", "--algorithm", "ranker"],
                lambda n: ["import", "events", task.folder / "events.csv.gz", "--dataset", f"copy-{n}"],
            ]
            threads = [threading.Thread(target=repeat, args=[command]) for command in commands]
            for thread in threads:
                thread.start()
            figures = load(build, address, "auto", asked, "--rate", rates["auto"] / 2, "--seconds", 10, core="0,1")
            stop.set()
            for thread in threads:
                thread.join()
            report("auto, half load, on two cores that also train and import", **figures)


def generate(folder: Path) -> None:
    """Each user mixes three tastes, and each taste's items have a long tail. One item in a hundred is on sale."""
    random = np.random.default_rng(0)
    users = random.integers(USERS, size=EVENTS)
    taste = random.integers(TASTES, size=(USERS, 3))[users, random.integers(3, size=EVENTS)]
    items = taste + TASTES * (ITEMS // TASTES * random.random(EVENTS) ** 2).astype(int)
    pd.DataFrame({"user": users, "item": items}).to_csv(folder / "events.csv", index=False)
    sale = (random.random(ITEMS) < 0.01).astype(int)
    pd.DataFrame({"id": np.arange(ITEMS), "sale": sale}).to_csv(folder / "items.csv", index=False)


def time_faiss(
    name: str, index: faiss.Index, users: Array, items: Array, passing: Array, parameters: faiss.SearchParameters
) -> float:
    found, seconds = [], []
    for user in users:
        start = time.perf_counter()
        found.append(index.search(user[None], 10, params=parameters)[1][0])
        seconds.append(time.perf_counter() - start)
    rows = np.flatnonzero(passing)
    share = recall([np.searchsorted(rows, row[row >= 0]) for row in found], users, items[rows])
    median, p99 = np.round(1e3 * np.percentile(seconds, [50, 99]), 3)
    report(name, median_ms=median, p99_ms=p99, recall=share)
    return share


def on_a_catalogue(build: Path, algorithm: str) -> None:
    with scratch(build / "kindred") as kindred:
        generate(kindred.data)
        for name in ("items", "events"):
            kindred("import", name, kindred.data / f"{name}.csv")
        kindred("train", "model", "--algorithm", algorithm, "--set", "factors=64")
        users, items = (vectors(kindred, kind, "model") for kind in ("users", "items"))
        users = users.sample(CHECKED_USERS, random_state=0)
        asked = kindred.data / "users.txt"
        asked.write_text("\n".join(users.index))
        sale = pd.read_csv(kindred.data / "items.csv", dtype={"id": str}).set_index("id")["sale"][items.index] == 1
        filters = {"": np.ones(len(items), bool), "sale = 1": sale.to_numpy()}
        with kindred.serving() as address:
            report("indexing", seconds=round(kindred.wait_until_idle()))
            for thread in Path(f"/proc/{kindred.pid}/task").iterdir():
                os.sched_setaffinity(int(thread.name), {0})
            for text, passing in filters.items():
                listed = lists(kindred, address, "model", users.index, "--filter", text)
                figures = load(build, address, "model", asked, "--rate", 300, "--filter", text)
                report(f"Kindred over gRPC {text}", **figures, recall=served_recall(listed, users, items[passing]))

    users, items = np.ascontiguousarray(users), np.ascontiguousarray(items)
    start = time.perf_counter()
    graph = faiss.IndexHNSWFlat(items.shape[1], 16, faiss.METRIC_INNER_PRODUCT)
    graph.hnsw.efConstruction = 64
    graph.add(items)
    report("faiss indexing", seconds=round(time.perf_counter() - start))
    faiss.omp_set_num_threads(1)
    for text, passing in filters.items():
        bits = np.packbits(passing, bitorder="little")
        selector = faiss.IDSelectorBitmap(bits) if text else None
        parameters = faiss.SearchParameters(sel=selector)
        time_faiss(f"faiss flat {text}", faiss.downcast_index(graph.storage), users[:200], items, passing, parameters)
        for breadth in (64, 256, 1024, 4096):
            parameters = faiss.SearchParametersHNSW(sel=selector, efSearch=breadth)
            if time_faiss(f"faiss HNSW {breadth} {text}", graph, users[:200], items, passing, parameters) >= 0.97:
                break


if __name__ == "__main__":
    if sys.argv[2] == "task":
        on_a_task(Path(sys.argv[1]), Task(Path(sys.argv[3])))
    else:
        on_a_catalogue(Path(sys.argv[1]), sys.argv[3] if sys.argv[3:] else "als")

"""Times `item2vec` and gensim's Word2Vec on one task of sessions, with the same settings and the same scoring.

pip install -r scripts/requirements-peers.txt
python scripts/speed_item2vec.py target/release/kindred TASK_FOLDER [KEY=VALUE...]

Kindred's side is the whole `kindred train` process. gensim's is its vocabulary and its training, on all cores.
"""

from __future__ import annotations

import json
import os
import sys
import time
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from gensim.models import Word2Vec
from tasks import Task, ndcg, scratch


def gensim_run(task: Task, settings: dict[str, Any]) -> tuple[float, float]:
    events = sorted(task.rows("events"), key=lambda row: row["group"])
    sessions = [[row["item"] for row in rows] for _, rows in groupby(events, lambda row: row["group"])]
    start = time.perf_counter()
    model = Word2Vec(
        sessions,
        sg=1,
        min_count=1,
        vector_size=settings["factors"],
        epochs=settings["iterations"],
        window=settings["window"],
        negative=settings["negatives"],
        ns_exponent=settings["exponent"],
        sample=settings["subsample"],
        alpha=settings["learning_rate"],
        workers=len(os.sched_getaffinity(0)),
    )
    seconds = time.perf_counter() - start
    # gensim gets the better of its usual vectors and those that Kindred uses.
    sums = model.wv.vectors + model.syn1neg
    return seconds, max(quality(task, model, vectors) for vectors in (model.wv.vectors, sums - sums.mean(0)))


def quality(task: Task, model: Word2Vec, vectors: np.ndarray[Any, Any]) -> float:
    vectors, k, listed = vectors / np.linalg.norm(vectors, axis=1, keepdims=True), task.read_json("task")["k"], []
    for query in task.rows("queries"):
        history = [model.wv.key_to_index[item] for item in reversed(query["history"].split("|"))]
        scores = vectors @ (np.float32(0.5 ** np.arange(len(history))) @ vectors[history])
        best = np.argpartition(-scores, k)[:k]
        for rank, item in enumerate(best[np.argsort(-scores[best])], 1):
            listed.append({"query": query["query"], "item": model.wv.index_to_key[item], "rank": str(rank)})
    return ndcg(listed, task.rows("truth"), k)


def main(binary: Path, task: Task, overrides: list[str]) -> None:
    with scratch(binary) as kindred:
        algorithms = json.loads(kindred("algorithms", "--json"))["algorithms"]
        described = next(algorithm for algorithm in algorithms if algorithm["name"] == "item2vec")["settings"]
        settings = {one["key"]: one["default"] for one in described}
        settings |= {key: json.loads(value) for key, value in (pair.split("=") for pair in overrides)}
        task.load(kindred)
        kindred("train", "model", "--algorithm", "item2vec", *(word for pair in overrides for word in ("--set", pair)))
        ours, our_ndcg = kindred.seconds, task.judge(kindred, "model")["ndcg"]
        settings["learning_rate"] = json.loads(kindred("models", "model", "--json"))["figures"]["learning_rate"]
    whole = {key: int(settings[key]) for key in ("factors", "iterations", "window", "negatives")}
    theirs, their_ndcg = gensim_run(task, settings | whole)
    print(f"item2vec: {ours:.2f} s, gensim {theirs:.2f} s, {theirs / ours:.1f}x; NDCG {our_ndcg:.4f}, {their_ndcg:.4f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Task(Path(sys.argv[2])), sys.argv[3:])

"""Checks that `kindred evaluate` agrees with trec_eval on random runs.

python scripts/check_metrics.py target/release/kindred
"""

from __future__ import annotations

import json
import random
import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import pytrec_eval
from tasks import Kindred, parse, scratch

ITEMS, QUERIES, LENGTHS, TOLERANCE = 40, 150, (1, 3, 10, 25), 1e-9
NAMES = {"ndcg": "ndcg_cut", "precision": "P", "recall": "recall", "map": "map_cut", "hit_rate": "success"}

Judgements = dict[str, dict[str, int]]


def trec(truth: Judgements, run: dict[str, list[str]], measure: str, k: int) -> float:
    """The mean over the queries that have a relevant item. One with an empty list scores 0."""
    judged = {query: grades for query, grades in truth.items() if any(grades.values())}
    scores = {query: {item: -float(place) for place, item in enumerate(items[:k])} for query, items in run.items()}
    name = measure if measure == "recip_rank" else f"{measure}.{k}"
    results = pytrec_eval.RelevanceEvaluator(judged, {name}).evaluate(scores)
    return fmean(results.get(query, {}).get(name.replace(".", "_"), 0.0) for query in judged)


def largest_gap(kindred: Kindred, seed: int) -> float:
    chance, queries, truth_file = random.Random(seed), kindred.data / "queries.csv", kindred.data / "truth.csv"
    # Seen items are left out, so long histories give short and empty lists. Some relevant items are unknown.
    histories = [chance.sample(range(ITEMS), chance.choice((0, 5, 33, ITEMS))) for _ in range(QUERIES)]
    queries.write_text("query,history\n" + "".join(f"q{n},{'|'.join(map(str, h))}\n" for n, h in enumerate(histories)))
    truth = {
        f"q{n}": {str(item): chance.randrange(4) for item in chance.sample(range(ITEMS + 5), chance.randrange(15))}
        for n in range(QUERIES)
    }
    rows = (f"{query},{item},{grade}\n" for query, grades in truth.items() for item, grade in grades.items())
    truth_file.write_text("query,item,value\n" + "".join(rows))
    kindred("train", "model", "--algorithm", "random", "--set", f"seed={seed}")
    asked = ("--model", "model", "--queries", queries, "--exclude-seen", "-k", max(LENGTHS))
    run = defaultdict(list)
    for row in parse(kindred("recommend", *asked)):
        run[row["query"]].append(row["item"])
    also = ",".join(map(str, LENGTHS))
    ours = json.loads(kindred("evaluate", *asked, "--truth", truth_file, "--also-k", also, "--json"))["metrics"]
    binary = {query: {item: min(grade, 1) for item, grade in grades.items()} for query, grades in truth.items()}
    pairs = [*((name, binary, measure) for name, measure in NAMES.items()), ("mrr", binary, "recip_rank")]
    pairs.append(("ndcg_graded", truth, "ndcg_cut"))
    return float(
        max(abs(ours[f"{name}@{k}"] - trec(own, run, measure, k)) for name, own, measure in pairs for k in LENGTHS)
    )


def main(binary: Path) -> None:
    with scratch(binary) as kindred:
        events = kindred.data / "events.csv"
        events.write_text("user,item\n" + "".join(f"u{item % 3},{item}\n" for item in range(ITEMS)))
        kindred("import", "events", events)
        gap = max(largest_gap(kindred, seed) for seed in range(10))
    print(f"The largest difference from trec_eval is {gap:.1e}.")
    sys.exit(gap > TOLERANCE)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

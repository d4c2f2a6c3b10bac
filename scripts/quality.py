"""Trains with default settings on real tasks, and holds each result to its floor.

python scripts/quality.py BINARY TASKS_FOLDER [--seeds 3] [--only ALGORITHM] [--skip TASK:ALGORITHM]
"""

from __future__ import annotations

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, geometric_mean

from tasks import Figures, Task, scratch


@dataclass
class Floor:
    """`figure` must be at least `ratio` times as good as the peer's."""

    figure: str
    peer: str
    ratio: float = 1.0

    def check(self, figures: Figures, task: Task) -> tuple[bool, str]:
        ours, theirs = figures[self.figure], task.read_json("peers")[self.peer][self.figure]
        lead = ours / theirs if self.figure == "ndcg" else theirs / ours
        return lead >= self.ratio, f"{self.figure} {ours:.4f}, {lead:.3f}x {self.peer} (floor {self.ratio}x)"


@dataclass
class Within:
    figure: str
    low: float
    high: float

    def check(self, figures: Figures, _task: Task) -> tuple[bool, str]:
        ours = figures[self.figure]
        return self.low <= ours <= self.high, f"{self.figure} {ours:.3f} (from {self.low} to {self.high})"


@dataclass
class Case:
    task: str
    algorithm: str
    checks: list[Floor | Within]


STACK = "lightgbm-stack"
# The least geometric mean of `auto`'s leads over the stack, when all its tasks are run.
AUTO_LEAD = 1.05

CASES = [
    *(
        Case(task, "auto", [Floor("ndcg", STACK, 0.98)])
        for task in ("experts", "questions", "movies", "grocery", "sessions")
    ),
    Case("experts", "ranker", [Floor("ndcg", STACK, 0.98)]),
    Case("experts", "popular", [Floor("ndcg", "popular", 0.95)]),
    Case(
        "rentals",
        "value",
        [
            Floor("mae_known", "last-price-on-that-weekday"),
            Floor("mae_new", "xgboost"),
            Within("covered_new", 0.75, 0.85),
        ],
    ),
    Case("movies", "als", [Floor("ndcg", "implicit-als", 0.97)]),
    Case("movies", "ease", [Floor("ndcg", "ease", 0.97)]),
    Case("movies", "knn", [Floor("ndcg", "implicit-knn", 0.97)]),
    Case("movies", "hybrid", [Floor("ndcg", "lightfm", 0.97)]),
    Case("movies", "svd", [Floor("ndcg", "implicit-als", 0.97)]),
    Case("movies", "nmf", [Floor("ndcg", "popular", 1.1)]),
    Case("questions", "hybrid", [Floor("ndcg", "lightfm")]),
    Case("experts", "fm", [Floor("ndcg", "lightfm")]),
    Case("grocery", "repeat", [Floor("ndcg", "own-frequency", 1.034)]),
    Case("sessions", "session-knn", [Floor("ndcg", "implicit-knn", 1.003)]),
    Case("sessions", "item2vec", [Floor("ndcg", "implicit-knn", 0.7)]),
    Case("questions", "content", [Floor("ndcg", "tfidf-content", 1.02)]),
    Case("questions", "ctr", [Floor("ndcg", "tfidf-content", 0.4)]),
]


def run(case: Case, binary: Path, tasks: Path, seeds: int) -> tuple[bool, Figures]:
    task, runs, seconds = Task(tasks / case.task), [], []
    with scratch(binary) as kindred:
        task.load(kindred)
        for seed in range(seeds):
            kindred("train", "model", "--algorithm", case.algorithm, "--set", f"seed={seed}")
            seconds.append(kindred.seconds)
            runs.append(task.judge(kindred, "model"))
    means = {name: fmean(figures[name] for figures in runs) for name in runs[0]}
    results = [check.check(means, task) for check in case.checks]
    for passed, text in results:
        print(f"{'ok  ' if passed else 'FAIL'} {case.task} {case.algorithm}: {text}; trained in {fmean(seconds):.1f} s")
    return all(passed for passed, _ in results), means


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", nargs="+", metavar="ALGORITHM")
    parser.add_argument("--skip", nargs="+", default=[], metavar="TASK:ALGORITHM")
    options = parser.parse_args()
    cases = [case for case in CASES if not options.only or case.algorithm in options.only]
    cases = [case for case in cases if f"{case.task}:{case.algorithm}" not in options.skip]
    results = [(case, *run(case, options.binary, options.tasks, options.seeds)) for case in cases]
    passed = all(passed for _, passed, _ in results)
    leads = [
        means["ndcg"] / Task(options.tasks / case.task).read_json("peers")[STACK]["ndcg"]
        for case, _, means in results
        if case.algorithm == "auto"
    ]
    if len(leads) == sum(case.algorithm == "auto" for case in CASES):
        print(f"auto: {geometric_mean(leads):.3f}x {STACK} in geometric mean (floor {AUTO_LEAD}x)")
        passed &= geometric_mean(leads) >= AUTO_LEAD
    sys.exit(not passed)


if __name__ == "__main__":
    main()

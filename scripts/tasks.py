"""Benchmark tasks, and running Kindred on them through its command line.

A task is a folder with events.csv.gz, optionally users.csv.gz and items.csv.gz, queries.csv.gz, the held-out
truth.csv.gz, and task.json (kind, k, allow_seen, filter). peers.json, if present, has other libraries' figures.
"""

from __future__ import annotations

import csv
import gzip
import http.client
import importlib
import io
import json
import math
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

Row = dict[str, str]
Figures = dict[str, float]


def megabytes(pid: int, field: str) -> int:
    """A process's memory, as Linux reports it; elsewhere 0."""
    with suppress(OSError):
        if found := re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(found[1]) >> 10
    return 0


@dataclass
class Kindred:
    """The binary, bound to one data folder. `seconds` and `peak_megabytes` are those of the last command."""

    binary: Path
    data: Path
    seconds: float = 0.0
    peak_megabytes: int = 0
    pid: int = 0

    def __call__(self, *words: object) -> str:
        start = time.perf_counter()
        command = [str(word) for word in (self.binary, *words, "--data", self.data)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            self.peak_megabytes = 0
            while True:
                try:
                    output, errors = process.communicate(timeout=0.02)
                    break
                except subprocess.TimeoutExpired:
                    self.peak_megabytes = max(self.peak_megabytes, megabytes(process.pid, "VmHWM"))
        self.seconds = time.perf_counter() - start
        if process.returncode:
            raise RuntimeError(f"kindred {words[0]} failed: {errors}")
        return output

    @contextmanager
    def serving(self, cores: str = "", until_ready: bool = False) -> Iterator[str]:
        """Runs a server on a free port, and gives its address."""
        command = [str(self.binary), "serve", "--listen", "127.0.0.1:0", "--data", str(self.data)]
        pinned = ["taskset", "-c", cores] if cores else []
        with subprocess.Popen(pinned + command, stderr=subprocess.PIPE, text=True) as server:
            self.pid = server.pid
            try:
                address = next(line.split()[-1] for line in server.stderr or () if line.startswith("listening on"))
                if until_ready:
                    next(line for line in server.stderr or () if line.endswith("ready\n"))
                yield address
            finally:
                server.terminate()

    def wait_until_idle(self) -> float:
        """Returns how long the server went on working by itself. Linux only."""
        start, before = time.perf_counter(), -100
        while (ticks := sum(map(int, Path(f"/proc/{self.pid}/stat").read_text().split()[13:15]))) > before + 10:
            before = ticks
            time.sleep(2)
        return time.perf_counter() - start - 2


@contextmanager
def scratch(binary: Path) -> Iterator[Kindred]:
    with tempfile.TemporaryDirectory() as folder:
        yield Kindred(binary.resolve(), Path(folder))


@dataclass
class Task:
    folder: Path

    def read_json(self, name: str) -> dict[str, Any]:
        path = self.folder / f"{name}.json"
        return dict(json.loads(path.read_text())) if path.exists() else {}

    def rows(self, table: str) -> list[Row]:
        with gzip.open(self.folder / f"{table}.csv.gz", "rt", newline="") as file:
            return list(csv.DictReader(file))

    def load(self, kindred: Kindred) -> None:
        for table in ("users", "items", "events"):
            if (file := self.folder / f"{table}.csv.gz").exists():
                kindred("import", table, file)

    def judge(self, kindred: Kindred, model: str) -> Figures:
        """Scores a model's answers here, so that the figures do not rest on Kindred's own evaluation."""
        spec, asked = self.read_json("task"), ["--model", model, "--queries", self.folder / "queries.csv.gz"]
        if spec["kind"] == "value":
            return score_values(parse(kindred("predict", *asked)), self.rows("truth"))
        flags = ["-k", spec["k"], "--allow-seen" if spec["allow_seen"] else "--exclude-seen"]
        listed = parse(kindred("recommend", *asked, *flags, "--filter", spec.get("filter", "")))
        return {"ndcg": ndcg(listed, self.rows("truth"), spec["k"])}


def generate_client(folder: Path) -> None:
    """Compiles the protos for Python into `folder`, and imports them."""
    protos = Path(__file__).resolve().parent.parent / "proto"
    files, outputs = list(protos.glob("kindred/v1/*.proto")), [f"--python_out={folder}", f"--grpc_python_out={folder}"]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", f"-I{protos}", *outputs, *files], check=True)
    sys.path.append(str(folder))
    for file in files:
        importlib.import_module(f"kindred.v1.{file.stem}_pb2")


def report(name: str, **figures: object) -> None:
    print(json.dumps({"work": name, **figures}), flush=True)


def call(address: str, method: str, request: dict[str, Any]) -> dict[str, Any]:
    """One call as JSON, on a connection of its own."""
    with closing(http.client.HTTPConnection(address)) as connection:
        connection.request("POST", f"/kindred.v1.{method}", json.dumps(request), {"content-type": "application/json"})
        reply = connection.getresponse()
        if reply.status != 200:
            raise RuntimeError(reply.read())
        return dict(json.loads(reply.read().splitlines()[-1]))


def parse(text: str) -> list[Row]:
    return list(csv.DictReader(io.StringIO(text)))


def ndcg(listed: list[Row], truth: list[Row], k: int) -> float:
    """trec_eval's definition with binary relevance. A query without an answer scores 0."""
    relevant: dict[str, set[str]] = defaultdict(set)
    for row in truth:
        relevant[row["query"]].add(row["item"])
    gain: dict[str, float] = defaultdict(float)
    for row in listed:
        if row["item"] in relevant.get(row["query"], ()):
            gain[row["query"]] += 1 / math.log2(int(row["rank"]) + 1)
    ideal = [sum(1 / math.log2(rank + 2) for rank in range(count)) for count in range(k + 1)]
    return fmean(gain[query] / ideal[min(len(items), k)] for query, items in relevant.items())


def score_values(predicted: list[Row], truth: list[Row]) -> Figures:
    """Mean absolute error and the intervals' coverage, for each slice of the truth."""
    answers = {row["query"]: row for row in predicted}
    samples: dict[str, list[float]] = defaultdict(list)
    for row in truth:
        low, value, high = (float(answers[row["query"]][end]) for end in ("low", "value", "high"))
        samples[f"mae_{row['slice']}"].append(abs(value - float(row["value"])))
        samples[f"covered_{row['slice']}"].append(low <= float(row["value"]) <= high)
    return {name: fmean(values) for name, values in sorted(samples.items())}

"""Times import, every algorithm's training, start-up, the calls and the bulk commands, with peak memory. Linux only.

pip install -r scripts/requirements-peers.txt -r scripts/requirements-ci.txt
python scripts/benchmark.py target/release small 2m 20m TASK_FOLDER... [--only als auto] [--parts train calls peers]

An input is one of shapes.py's, or a task's folder. Each figure is a line of JSON. Calls are timed from Python, one at a
time, so `ListSchedules`, which does nothing, is their limit.
"""

from __future__ import annotations

import argparse
import http.client
import json
import time
from itertools import count, islice
from pathlib import Path

import calls
import grpc
from shapes import SHAPES
from speed import Race
from tasks import Kindred, call, generate_client, megabytes, report, scratch

PARTS = ("train", "calls", "bulk", "peers")


def report_last_command(kindred: Kindred, name: str) -> None:
    report(name, seconds=round(kindred.seconds, 2), peak_megabytes=kindred.peak_megabytes)


def measured(kindred: Kindred, name: str, *words: object) -> bool:
    try:
        kindred(*words)
    except RuntimeError as error:
        report(name, refused=str(error).strip()[-160:])
        return False
    report_last_command(kindred, name)
    return True


def time_call(kindred: Kindred, address: str, channel: grpc.Channel, one: calls.Call) -> None:
    name, requests = f"{one.method} {one.label}".strip(), map(one.request, count())
    most = 1 if one.once else None
    try:
        as_json = calls.over_json(http.client.HTTPConnection(address), calls.path(one.method))
        figures = {"json_ms": calls.median_ms(as_json, islice(requests, most))}
    except RuntimeError as error:
        report(name, refused=str(error)[-160:])
        return
    figures["grpc_ms"] = calls.median_ms(calls.over_grpc(channel, one.method), islice(requests, most))
    if one.command:
        kindred(*one.command.split(), "--server", address)
        figures["cli_ms"] = round(1e3 * kindred.seconds, 1)
    report(name, **figures)


def time_calls(kindred: Kindred, models: list[str], only_user: str | None) -> None:
    generate_client(kindred.data)
    for spare in calls.SPARE_MODELS:
        kindred("train", spare, "--algorithm", "random")
    start = time.perf_counter()
    with kindred.serving(until_ready=True) as address:
        report("start-up", seconds=round(time.perf_counter() - start, 2), megabytes=megabytes(kindred.pid, "VmRSS"))
        kindred.wait_until_idle()
        events = call(address, "DataService/ListEvents", {"pageSize": 2_000})["events"]
        users, items = (list({event[side]: 0 for event in events}) for side in ("user", "item"))
        users, items = [only_user] if only_user else users, items[:100]
        channel = grpc.insecure_channel(address, [("grpc.max_receive_message_length", -1)])
        for model in models:
            for one in calls.of_model(model, users, items):
                time_call(kindred, address, channel, calls.Call(one.method, one.request, one.command, model))
        for one in (calls.of_lifecycle("als", users[0]) if "als" in models else []) + calls.of_data(users, items):
            time_call(kindred, address, channel, one)
        report("after the calls", megabytes=megabytes(kindred.pid, "VmRSS"))


def time_bulk(kindred: Kindred, models: list[str]) -> None:
    """The calls that stream or rewrite a whole dataset, through the commands that make them."""
    backup, exported = kindred.data / "backup", kindred.data / "exported"
    commands: dict[str, list[object]] = {
        "export csv": ["export", "events", exported],
        "export parquet": ["export", "events", exported, "--format", "parquet"],
        "segments": ["segments"],
        "clusters": ["clusters"],
        "backup": ["backup", backup],
        "restore": ["restore", backup, "--dataset", "restored"],
        "erase": ["erase", "--user", "1", "--dataset", "restored"],
        "key create": ["key", "create", "timed", "--scope", "read"],
        "key delete": ["key", "delete", "timed"],
    }
    if "als" in models:
        commands["one cold recommend"] = ["recommend", "--model", "als"]
        commands["lists for all users"] = ["recommend", "--model", "als", "--all-users"]
    if "ranker" in models:
        commands["training rows"] = ["rows", "--model", "ranker"]
    for name, words in commands.items():
        measured(kindred, name, *words)
    if "als" in models:
        for side in ("users", "items"):
            (kindred.data / f"{side}.vectors.csv").write_text(kindred("vectors", side, "--model", "als"))
            report_last_command(kindred, f"vectors of {side}")
        files = (f"--{side}={kindred.data}/{side}.vectors.csv" for side in ("users", "items"))
        measured(kindred, "import factors", "import-factors", "factors", *files, "--dataset", "restored")


def run(build: Path, name: str, only: list[str] | None, parts: list[str]) -> None:
    with scratch(build / "kindred") as kindred:
        report("input", input=name)
        if shape := SHAPES.get(name):
            shape.write(kindred.data)
        files = {file.name.split(".")[0]: file for file in (kindred.data if shape else Path(name)).glob("*.csv*")}
        for table in ("users", "items", "events"):
            if table in files:
                measured(kindred, f"import {table}", "import", table, files[table])
        algorithms = only or [one["name"] for one in json.loads(kindred("algorithms", "--json"))["algorithms"]]
        trained = algorithms if "train" in parts else []
        models = [one for one in trained if measured(kindred, f"train {one}", "train", one, "--algorithm", one)]
        if "als" in models:
            measured(kindred, "evaluate als", "evaluate", "--model", "als")
        if "bulk" in parts:
            time_bulk(kindred, models)
        if "calls" in parts:
            time_calls(kindred, models, "0" if shape and shape.heavy else None)
    if "peers" in parts:
        with scratch(build / "kindred") as kindred:
            if shape:
                shape.write(kindred.data)
            Race(build, kindred.data / "events.csv" if shape else files["events"], kindred, None).run(only or ())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("build", type=Path)
    parser.add_argument("inputs", nargs="*", default=list(SHAPES))
    parser.add_argument("--only", nargs="+", metavar="ALGORITHM")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    for name in options.inputs:
        run(options.build, name, options.only, options.parts)


if __name__ == "__main__":
    main()

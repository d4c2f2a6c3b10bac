"""Times import, every algorithm's training, evaluation, start-up and the calls, with peak memory. Linux only.

pip install -r scripts/requirements-peers.txt -r scripts/requirements-ci.txt
python scripts/benchmark.py target/release small 2m 20m TASK_FOLDER... [--only als auto] [--peers]

An input is one of shapes.py's, or a task's folder. Each figure is a line of JSON. Calls are timed from Python, one at a
time, so the first, which does nothing, is their limit.
"""

from __future__ import annotations

import argparse
import http.client
import json
import time
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import Any

import grpc
from google.protobuf import descriptor_pool, json_format, message_factory
from shapes import SHAPES
from speed import Race
from tasks import Kindred, call, generate_client, megabytes, report, scratch

Request = dict[str, Any]
SECONDS_PER_CALL, MOST_CALLS = 0.5, 300


def measured(kindred: Kindred, name: str, *words: object) -> bool:
    try:
        kindred(*words)
    except RuntimeError as error:
        report(name, refused=str(error).strip()[-160:])
        return False
    report(name, seconds=round(kindred.seconds, 2), peak_megabytes=kindred.peak_megabytes)
    return True


def median_ms(send: Callable[[Request], object], requests: list[Request]) -> float:
    seconds: list[float] = []
    for request in islice(cycle(requests), MOST_CALLS):
        start = time.perf_counter()
        send(request)
        seconds.append(time.perf_counter() - start)
        if sum(seconds) > SECONDS_PER_CALL and len(seconds) >= 3:
            break
    return round(1e3 * median(seconds), 3)


def over_grpc(channel: grpc.Channel, method: str) -> Callable[[Request], object]:
    described = descriptor_pool.Default().FindMethodByName(f"kindred.v1.{method.replace('/', '.')}")
    message = message_factory.GetMessageClass(described.input_type)
    send = channel.unary_stream(f"/kindred.v1.{method}")
    return lambda request: list(send(json_format.ParseDict(request, message()).SerializeToString()))


def over_json(connection: http.client.HTTPConnection, method: str) -> Callable[[Request], object]:
    def send(request: Request) -> None:
        connection.request("POST", f"/kindred.v1.{method}", json.dumps(request), {"content-type": "application/json"})
        reply = connection.getresponse()
        text = reply.read()
        if reply.status != 200:
            raise RuntimeError(text)

    return send


def calls(users: list[str], items: list[str], models: list[str]) -> list[tuple[str, str, list[Request], list[str]]]:
    """Each with its label, its method, some requests, and the command that does the same."""
    data, answers, user, item = "DataService/", "RecommendationService/", users[0], items[0]
    rows: list[tuple[str, str, list[Request], list[str]]] = [
        ("", "ModelService/ListSchedules", [{}], ["schedule"]),
        ("", data + "GetStats", [{}], ["stats"]),
        ("", data + "GetSchema", [{}], ["schema"]),
        ("", data + "GetUser", [{"id": one} for one in users], []),
        ("", data + "ListItems", [{}], []),
        ("", data + "ListEvents", [{"selector": {"user": one}} for one in users], []),
        ("", "ModelService/ListModels", [{}], ["models"]),
        ("", "EvaluationService/CheckData", [{}], ["check"]),
    ]
    for model in models:
        asked: list[Request] = [{"model": model, "user": one} for one in users]
        flags = ["--model", model, "--user", user]
        if model == "value":
            rows.append((model, answers + "Predict", asked, ["predict", *flags]))
            continue
        rows.append((model, answers + "Recommend", asked, ["recommend", *flags]))
        if model in ("als", "auto", "ranker"):
            candidates = [{"id": one} for one in items]
            rows.append((model, answers + "Rank", [one | {"candidates": candidates} for one in asked], []))
            explained = [{"recommend": one} for one in asked]
            rows.append((model, answers + "Explain", explained, ["recommend", *flags, "--explain"]))
        if model == "als":
            alike = [{"model": model, "like": [{"id": one}]} for one in items]
            rows.append((model, answers + "FindSimilar", alike, ["similar", f"item:{item}", "--model", model]))
    rows.append(("", data + "RecordEvents", [{"events": [{"user": one, "item": item}]} for one in users], []))
    changes = [{"items": [{"id": item, "attributes": {"stock": n}}], "patch": True} for n in range(2)]
    return [*rows, ("", data + "UpsertItems", changes, [])]


def time_calls(kindred: Kindred, models: list[str], only_user: str | None) -> None:
    start = time.perf_counter()
    with kindred.serving(until_ready=True) as address:
        report("start-up", seconds=round(time.perf_counter() - start, 2), megabytes=megabytes(kindred.pid, "VmRSS"))
        events = call(address, "DataService/ListEvents", {"pageSize": 2_000})["events"]
        users, items = (list({event[side]: 0 for event in events}) for side in ("user", "item"))
        channel, connection = grpc.insecure_channel(address), http.client.HTTPConnection(address)
        for label, method, requests, command in calls([only_user] if only_user else users, items[:100], models):
            name = f"{method.split('/')[1]} {label}".strip()
            try:
                figures = {"json_ms": median_ms(over_json(connection, method), requests)}
            except RuntimeError as error:
                report(name, refused=str(error)[-160:])
                continue
            figures["grpc_ms"] = median_ms(over_grpc(channel, method), requests)
            if command:
                kindred(*command, "--server", address)
                figures["cli_ms"] = round(1e3 * kindred.seconds, 1)
            report(name, **figures)


def run(build: Path, name: str, only: list[str] | None, with_peers: bool) -> None:
    with scratch(build / "kindred") as kindred:
        report("input", input=name)
        generate_client(kindred.data)
        if shape := SHAPES.get(name):
            shape.write(kindred.data)
        files = {file.name.split(".")[0]: file for file in (kindred.data if shape else Path(name)).glob("*.csv*")}
        for table in ("users", "items", "events"):
            if table in files:
                measured(kindred, f"import {table}", "import", table, files[table])
        algorithms = only or [one["name"] for one in json.loads(kindred("algorithms", "--json"))["algorithms"]]
        models = [one for one in algorithms if measured(kindred, f"train {one}", "train", one, "--algorithm", one)]
        if "als" in models:
            measured(kindred, "evaluate als", "evaluate", "--model", "als")
        time_calls(kindred, models, "0" if shape and shape.heavy else None)
        if with_peers:
            Race(build, files["events"], kindred, None, 1).run()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("build", type=Path)
    parser.add_argument("inputs", nargs="*", default=list(SHAPES))
    parser.add_argument("--only", nargs="+", metavar="ALGORITHM")
    parser.add_argument("--peers", action="store_true", help="also race speed.py's peers")
    options = parser.parse_args()
    for name in options.inputs:
        run(options.build, name, options.only, options.peers)


if __name__ == "__main__":
    main()

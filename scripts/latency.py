"""Times single calls to a server over loopback, through gRPC and JSON, and a whole file through the CLI.

cargo build --release --bins --examples
python scripts/latency.py target/release TASK_FOLDER [ARGUMENTS FOR `kindred train`...]
"""

from __future__ import annotations

import http.client
import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from tasks import Row, Task, scratch

CALLS = 2000


def body(query: Row) -> bytes:
    fields: dict[str, object] = {"model": "model", "user": query.get("user", "")}
    if "time" in query:
        fields["time"] = f"{query['time']} 00:00:00"[:19].replace(" ", "T") + "Z"
    if "history" in query:
        fields["history"] = query["history"].split("|")
    fields["context"] = {name: cell for name, cell in query.items() if name != "query" and name not in fields}
    return json.dumps(fields).encode()


def json_micros(address: str, method: str, queries: list[Row]) -> int:
    connection, seconds = http.client.HTTPConnection(address), []
    for request in map(body, queries[:CALLS]):
        start = time.perf_counter()
        path = f"/kindred.v1.RecommendationService/{method}"
        connection.request("POST", path, request, {"content-type": "application/json"})
        reply = connection.getresponse()
        text = reply.read()
        seconds.append(time.perf_counter() - start)
        if reply.status != 200:
            raise RuntimeError(text)
    return round(1e6 * median(seconds))


def main(build: Path, task: Task, train: list[str]) -> None:
    method, queries = "Predict" if task.read_json("task")["kind"] == "value" else "Recommend", task.rows("queries")
    with scratch(build / "kindred") as kindred:
        task.load(kindred)
        kindred("train", "model", *train)
        task.judge(kindred, "model")
        print(json.dumps({"call": "CLI", "queries": len(queries), "seconds": round(kindred.seconds, 2)}), flush=True)
        with kindred.serving() as address:
            subprocess.run([build / "examples/latency", address, "model", task.folder / "queries.csv.gz"], check=True)
            print(json.dumps({"call": f"{method} as JSON", "median_us": json_micros(address, method, queries)}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Task(Path(sys.argv[2])), sys.argv[3:])

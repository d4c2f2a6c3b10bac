"""Durable writes, large transfers, a stalled reader, and how soon one server sees another's write.

cargo build --release --bins --examples
python scripts/production.py target/release
scripts/with_postgres.sh python scripts/production.py target/release
"""

from __future__ import annotations

import json
import os
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc
from tasks import Kindred, call, generate_client, report, scratch


def rows(first: int, count: int) -> bytes:
    return "".join(
        f"event-{n:032},u{n % 9_973},i{n % 4_999},{1_700_000_000 + n}\n" for n in range(first, first + count)
    ).encode()


def transfer(kindred: Kindred, address: str) -> None:
    """With a client whose limits are gRPC's defaults."""
    generate_client(kindred.data)
    from kindred.v1 import data_pb2, data_pb2_grpc

    text = b"id,user,item,time\n" + rows(0, 1_700_000)

    def pieces() -> Iterator[Any]:
        yield data_pb2.ImportRequest(dataset="large", options=data_pb2.ImportOptions(table="SCOPE_EVENT"))
        yield from (data_pb2.ImportRequest(data=text[n : n + (1 << 20)]) for n in range(0, len(text), 1 << 20))

    data, start = data_pb2_grpc.DataServiceStub(grpc.insecure_channel(address)), time.perf_counter()
    *_, last = data.Import(pieces())
    report("import", megabytes=len(text) // 10**6, events=last.stored, seconds=round(time.perf_counter() - start, 1))
    start = time.perf_counter()
    back = b"".join(piece.data for piece in data.Export(data_pb2.ExportRequest(dataset="large", table="SCOPE_EVENT")))
    seconds = round(time.perf_counter() - start, 1)
    report("export", megabytes=len(back) // 10**6, events=back.count(b"\n") - 1, seconds=seconds)


def stalled_reader(kindred: Kindred) -> None:
    file, log = kindred.data / "more.csv", kindred.data / "default.sqlite-wal"
    file.write_bytes(b"id,user,item,time\n" + rows(0, 3_000_000))
    reader = sqlite3.connect(kindred.data / "default.sqlite")
    reader.execute("BEGIN").execute("SELECT * FROM state")
    try:
        outcome = kindred("import", "events", file)
    except RuntimeError as error:
        outcome = str(error)
    report("import beside a stalled reader", log_megabytes=log.stat().st_size // 10**6, outcome=outcome.strip()[-150:])
    reader.close()
    again = json.loads(kindred("import", "events", file, "--json"))
    report("the same import afterwards", events=again["stored"] + again["duplicates"])


def following(first: str, second: str) -> None:
    waits = []
    for n in range(50):
        call(first, "DataService/UpsertItems", {"items": [{"id": f"fresh-{n}"}]})
        start = time.perf_counter()
        while not call(second, "RecommendationService/Recommend", {"filter": f"id = 'fresh-{n}'"})["items"]:
            time.sleep(0.002)
        waits.append(time.perf_counter() - start)
    report("another server sees a write", longest_seconds=round(max(waits), 3))


def main(build: Path) -> None:
    if postgres := os.environ.get("KINDRED_TEST_POSTGRES"):
        os.environ["KINDRED_STORE"] = f"{postgres}/postgres"
    with scratch(build / "kindred") as kindred, kindred.serving() as address:
        # From here on the server holds the events in memory, and follows each write.
        call(address, "RecommendationService/Recommend", {})
        for writers in ("1", "32"):
            subprocess.run([build / "examples/writes", address, writers, "500"], check=True)
        with kindred.serving() as other:
            following(address, other)
        transfer(kindred, address)
        if not postgres:
            stalled_reader(kindred)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""Checks the example clients' answers against a real server, and what grpcio makes of its limits.

cargo build --release --bins --examples && npm ci --prefix scripts
python scripts/check_clients.py target/release
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
from pathlib import Path

import grpc
from tasks import generate_client, scratch

SCRIPTS = Path(__file__).resolve().parent
PRICED = r"For photography:( photography-\d){3}\nflat-2 on Saturday: 125 \(.*\)\n"
SHOPPED = "For dee: scones\n"


def check_limits(address: str) -> None:
    """grpcio has limits of its own on headers and messages, and its own ways of cancelling and compressing."""
    from kindred.v1 import recommendation_pb2 as messages
    from kindred.v1 import recommendation_pb2_grpc

    service = recommendation_pb2_grpc.RecommendationServiceStub(grpc.insecure_channel(address))
    request = messages.RecommendRequest(dataset="python-example", k=15)
    assert len(service.Recommend(request, compression=grpc.Compression.Gzip).items) == 15

    wordy = messages.RecommendRequest(return_attributes=["é" * 20_000])
    assert service.Recommend.future(wordy).code() == grpc.StatusCode.INVALID_ARGUMENT

    batch = messages.StreamRecommendRequest(requests=[request] * 10_000)
    replies = service.StreamRecommend(iter([batch]))
    hurried = [service.Recommend.future(request, timeout=0.002) for _ in range(300)]
    for _ in range(1_000):
        service.Recommend.future(request).cancel()
    assert {call.code() for call in hurried} <= {grpc.StatusCode.OK, grpc.StatusCode.DEADLINE_EXCEEDED}
    lengths = [len(reply.responses) for reply in replies]
    assert len(lengths) > 1 and sum(lengths) == 10_000, lengths


def main(build: Path) -> None:
    clients: list[tuple[list[str | Path], str]] = [
        ([sys.executable, SCRIPTS / "clients/client.py"], PRICED),
        (["node", SCRIPTS / "clients/client.mjs"], SHOPPED),
        ([build / "examples/client"], SHOPPED),
    ]
    with scratch(build / "kindred") as kindred, kindred.serving() as address:
        generate_client(kindred.data)
        environment = os.environ | {"PYTHONPATH": str(kindred.data)}
        for command, expected in clients:
            printed = subprocess.check_output([*command, address], env=environment, text=True)
            print(printed, end="")
            if not re.fullmatch(expected, printed):
                sys.exit(f"{command[-1]} did not give the planted answers")
        check_limits(address)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

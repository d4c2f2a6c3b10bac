"""Checks the example clients' answers against a real server.

cargo build --release --bins --examples && npm ci --prefix scripts
python scripts/check_clients.py target/release
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
from pathlib import Path

from tasks import generate_client, scratch

SCRIPTS = Path(__file__).resolve().parent
PRICED = r"For photography:( photography-\d){3}\nflat-2 on Saturday: 125 \(.*\)\n"
SHOPPED = "For dee: scones\n"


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


if __name__ == "__main__":
    main(Path(sys.argv[1]))

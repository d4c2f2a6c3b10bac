"""Generates a Python client from the protos, and checks client.py's answers against a real server.

python scripts/check_client.py BINARY
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
from pathlib import Path

from tasks import scratch

SCRIPTS = Path(__file__).resolve().parent
EXPECTED = r"For photography:( photography-\d){3}\nflat-2 on Saturday: 125 \(.*\)\n"


def main(binary: Path) -> None:
    protos = SCRIPTS.parent / "proto"
    with scratch(binary) as kindred, kindred.serving() as address:
        outputs = [f"--python_out={kindred.data}", f"--grpc_python_out={kindred.data}"]
        protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{protos}", *outputs]
        subprocess.run([*protoc, *protos.glob("kindred/v1/*.proto")], check=True)
        environment = os.environ | {"PYTHONPATH": str(kindred.data)}
        printed = subprocess.check_output([sys.executable, SCRIPTS / "client.py", address], env=environment, text=True)
    print(printed, end="")
    if not re.fullmatch(EXPECTED, printed):
        sys.exit("the client's answers are not the planted ones")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""Takes planted data through Parquet, spark_als.py on a local Spark, and back into a model. Needs pyspark and Java.

python scripts/check_spark.py BINARY
"""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

from tasks import parse, scratch

LOCAL = "--master local[2] --conf spark.sql.shuffle.partitions=2 --conf spark.ui.enabled=false pyspark-shell"

with scratch(Path(sys.argv[1])) as kindred:
    folder = kindred.data
    # Each user has had all but one of its own kind's five items.
    rows = [f"u{user},{'ab'[user % 2]}{item}" for user in range(40) for item in range(5) if item != user % 5]
    (folder / "events.csv").write_text("\n".join(["user,item", *rows]))
    kindred("import", "events", folder / "events.csv")
    kindred("export", "events", folder / "events.parquet")
    script: list[str | Path] = [sys.executable, Path(__file__).with_name("spark_als.py"), folder / "events.parquet"]
    environment = {"PYSPARK_SUBMIT_ARGS": LOCAL, "PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    subprocess.run([*script, folder / "out", "--factors=2", "--iterations=5"], check=True, env=os.environ | environment)
    users, items = (list(folder.glob(f"out/{side}/*.parquet")) for side in ("users", "items"))
    kindred("import-factors", "spark", "--users", *users, "--items", *items)
    best = {row["query"]: row["item"] for row in parse(kindred("recommend", "--all-users", "-k", 1))}
    if best != {f"u{user}": f"{'ab'[user % 2]}{user % 5}" for user in range(40)}:
        sys.exit(f"the planted items were not found: {best}")
    print("Spark's factors give every user its planted item.")

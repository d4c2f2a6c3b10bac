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
    # Each user has bought all but one of its own kind's five items, some of them again.
    bought = [(user, item) for user in range(40) for item in range(5) if item != user % 5]
    rows = [
        f"u{user},{'ab'[user % 2]}{item},bought" for user, item in bought for _ in range(1 + (user + item) % 7 // 6)
    ]
    (folder / "events.csv").write_text("\n".join(["user,item,type", *rows]))
    kindred("import", "events", folder / "events.csv")
    kindred("export", "events", folder / "events.parquet")
    script: list[str | Path] = [sys.executable, Path(__file__).with_name("spark_als.py"), folder / "events.parquet"]
    environment = {"PYSPARK_SUBMIT_ARGS": LOCAL, "PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    # So many iterations overflow the stack without checkpoints. The import is not told the other settings.
    settings = ["--factors=3", "--iterations=40", "--regularization=0.3", "--alpha=7"]
    subprocess.run([*script, folder / "out", *settings], check=True, env=os.environ | environment)
    if (left := sorted(path.name for path in (folder / "out").iterdir())) != ["items", "users"]:
        sys.exit(f"the script left more than the factors: {left}")
    users, items = (list(folder.glob(f"out/{side}/*.parquet")) for side in ("users", "items"))
    kindred("import-factors", "spark", "--users", *users, "--items", *items)
    stored = parse(kindred("recommend", "--all-users", "-k", 1, "--exclude-seen"))
    best = {row["query"]: row["item"] for row in stored}
    if best != {f"u{user}": f"{'ab'[user % 2]}{user % 5}" for user in range(40)}:
        sys.exit(f"the planted items were not found: {best}")

    # A newcomer with a trained user's history is folded in, and must get the score that Spark gave that user.
    (folder / "twins.csv").write_text("\n".join(["user,item,type", *(f"twin-{row}" for row in rows)]))
    kindred("import", "events", folder / "twins.csv")
    lists = parse(kindred("recommend", "--all-users", "-k", 1, "--exclude-seen"))
    folded = {row["query"]: float(row["score"]) for row in lists}
    worst = max(abs(folded[f"twin-{row['query']}"] / float(row["score"]) - 1) for row in stored)
    if worst > 0.01:
        sys.exit(f"folded-in scores differ from Spark's by up to {worst:.1%}")
    print(f"Spark's factors give every user its planted item, and fold-in gives Spark's scores to {worst:.3%}.")

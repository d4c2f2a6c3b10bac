"""Writes a small generated dataset with a model of every algorithm, and its answers, for later releases to open.

python scripts/make_fixture.py target/release/kindred tests/fixtures/format-N

Run it once for each new stored format. A fixture that has been released never changes.
"""

from __future__ import annotations

import json
import random
import sys
from pathlib import Path

from tasks import scratch

SMALL = {"factors": 4, "iterations": 5}


def files() -> dict[str, str]:
    dice, events = random.Random(0), ["type,user,item,time,value,group,shop"]
    # Enough to fill a block of packed events.
    for basket in range(900):
        user, time = dice.randrange(12), f"2020-{1 + basket // 150:02}-{1 + basket % 25:02}"
        for item in sorted({user % 3 * 5 + int(6 * dice.random() ** 2) for _ in range(4)}):
            events.append(f"shown,u{user},i{item},{time},,b{basket},s{basket % 2}")
            if dice.random() < 0.8:
                events.append(f"bought,u{user},i{item},{time},{1 + item % 4},b{basket},s{basket % 2}")
    items = [f"i{n},{2 + n},t{n // 5}|t{n % 2 + 5},{['green', 'black', 'white'][n % 3]} tea" for n in range(16)]
    users = [f"u{n},segment-{1 + n % 3}" for n in range(12)]
    tables = {"events": events, "items": ["id,price,tags,title", *items], "users": ["id,segment", *users]}
    return {name: "\n".join(rows) for name, rows in tables.items()}


def main(binary: Path, folder: Path) -> None:
    folder.mkdir(parents=True)
    with scratch(binary) as kindred:
        for table, text in files().items():
            (kindred.data / table).write_text(text)
            kindred("import", table, kindred.data / table)
        commands = [["export", "items"], ["export", "users"], ["placement", "show"], ["schedule", "--json"]]
        for algorithm in json.loads(kindred("algorithms", "--json"))["algorithms"]:
            name, keys = algorithm["name"], {setting["key"] for setting in algorithm["settings"]}
            settings = [f"--set={key}={value}" for key, value in SMALL.items() if key in keys]
            kindred("train", name, "--algorithm", name, *settings)
            asked = ["--model", name, "--user", "u1", "--time", "2020-07-01", "--context", "shop=s1"]
            commands.append(["predict", *asked, "--item", "i6"] if name == "value" else ["recommend", *asked, "-k3"])
        kindred("placement", "set", "home", "--model", "als")
        kindred("schedule", "als", "--every", "1d")
        answers = [[words, kindred(*words)] for words in commands]
        (folder / "answers.json").write_text("[\n" + ",\n".join(map(json.dumps, answers)) + "\n]\n")
        kindred("backup", folder / "default.sqlite.gz")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))

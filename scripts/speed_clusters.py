"""Times `kindred clusters` on generated users of known kinds, and says how well it finds them.

python scripts/speed_clusters.py target/release/kindred [USERS]
"""

from __future__ import annotations

import random
import sys
from collections import Counter
from pathlib import Path

from tasks import parse, scratch

KINDS, ITEMS_OF_A_KIND, EVENTS_OF_A_USER, LOYALTY = 12, 1000, 20, 0.8


def main(binary: Path, users: int) -> None:
    chance = random.Random(0)
    with scratch(binary) as kindred:
        events, members = kindred.data / "events.csv", kindred.data / "members.csv"
        with events.open("w") as file:
            print("user,item", file=file)
            for user in range(users):
                for _ in range(EVENTS_OF_A_USER):
                    kind = user % KINDS if chance.random() < LOYALTY else chance.randrange(KINDS)
                    print(f"{user},{kind}-{int(ITEMS_OF_A_KIND * chance.random() ** 2)}", file=file)
        kindred("import", "events", events)
        kindred("clusters", "--members", members)
        pairs = Counter((row["segment"], int(row["id"]) % KINDS) for row in parse(members.read_text()))
    clusters = {cluster for cluster, _ in pairs if cluster}
    right = sum(max(pairs[cluster, kind] for kind in range(KINDS)) for cluster in clusters)
    print(f"{users} users in {kindred.seconds:.1f} s: {len(clusters)} clusters of {KINDS}, {right / users:.1%} right")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 100_000)

"""Generated datasets of awkward shapes, to which nothing was tuned."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

TASTES, BASKET, YEAR = 200, 5, 365 * 86_400


@dataclass
class Shape:
    events: int
    users: int
    items: int
    stores: int = 20
    # The events of user 0, who is then the one that requests are for.
    heavy: int = 0

    def write(self, folder: Path) -> None:
        """A year of baskets. Each user mixes three tastes, and each taste's items have a long tail."""
        random, baskets = np.random.default_rng(0), self.events // BASKET
        buyer = random.integers(self.users, size=baskets)
        buyer[random.choice(baskets, self.heavy // BASKET, replace=False)] = 0
        taste = random.integers(TASTES, size=(self.users, 3))[buyer, random.integers(3, size=baskets)]
        time = 1_700_000_000 + np.sort(random.integers(YEAR, size=baskets))
        of_baskets = {"user": buyer, "group": np.arange(baskets), "time": time}
        of_baskets["store_id"] = random.integers(self.stores, size=baskets)
        events = {name: np.repeat(column, BASKET) for name, column in of_baskets.items()}
        depth = (self.items // TASTES * random.random(self.events) ** 3).astype(int)
        events["item"] = np.repeat(taste, BASKET) + TASTES * depth
        events["value"] = random.geometric(0.7, self.events)
        items, users = np.arange(self.items), np.arange(self.users)
        tables = {
            "events": events,
            "items": {"id": items, "shelf_id": items % TASTES, "price": random.integers(100, size=self.items) + 0.5},
            "users": {"id": users, "segment": np.char.add("segment-", (users % 8).astype(str))},
        }
        for name, columns in tables.items():
            csv.write_csv(pa.table(columns), folder / f"{name}.csv")


SHAPES = {
    "small": Shape(20_000, 500, 1_000),
    "2m": Shape(2_000_000, 50_000, 50_000),
    "20m": Shape(20_000_000, 500_000, 50_000),
    "million-users": Shape(5_000_000, 1_000_000, 20_000),
    "million-items": Shape(5_000_000, 100_000, 1_000_000),
    "heavy-user": Shape(1_000_000, 20_000, 50_000, heavy=100_000),
    "wide-context": Shape(2_000_000, 50_000, 50_000, stores=50_000),
}

"""A made-up shop's year, with enough habit in it for a model to learn."""

from __future__ import annotations

from datetime import datetime, timedelta
from random import Random
from typing import Any

from recordmill.cli.samples.files import Files, as_csv

_NEW_YEAR = datetime(2026, 1, 1)
_CATEGORIES = ["books", "games", "garden", "kitchen"]
_REGIONS = {"north": 0.03, "east": 0.08, "south": 0.15, "west": 0.3}
"""The chance that a customer there stops after an order."""


def _day(number: float) -> datetime:
    return _NEW_YEAR + timedelta(seconds=round(number * 86_400))


def _by_time(header: list[str], rows: list[list[Any]]) -> bytes:
    return as_csv([header, *sorted(rows, key=lambda row: row[1])])


def views() -> Files:
    """In a session, the next item is mostly the next in a series. Some are seen only once."""
    draw, rows = Random(0), []
    for user in range(300):
        for _ in range(draw.randint(1, 5)):
            time, item = _day(draw.uniform(0, 364)), draw.randrange(60)
            for _ in range(draw.randint(1, 9)):
                is_rare = draw.random() < 0.02
                rows.append([f"u{user}", time, f"i{draw.randrange(60, 120) if is_rare else item}"])
                time += timedelta(minutes=draw.choice([0, 1, 2, 3, 5, 8, 13, 21, 30, 31]))
                item = (item + 1) % 60 if draw.random() < 0.8 else draw.randrange(60)
    return {"events.csv": _by_time(["user_id", "ts", "item_id"], rows)}


def purchases() -> Files:
    """Each user likes one of five brands, in every category."""
    draw = Random(0)
    items: list[list[Any]] = [
        [f"i{n}", _day(draw.uniform(0, 280) if n >= 120 else -30), _CATEGORIES[n % 4]]
        for n in range(200)
    ]
    rows = []
    for user in range(300):
        for _ in range(draw.randint(4, 14)):
            time = _day(draw.uniform(0, 364))
            liked = items[user % 5 :: 5] if draw.random() < 0.9 else items
            rows.append([f"u{user}", time, draw.choice([i for i, at, _ in liked if at < time])])
    return {
        "catalogue.csv": as_csv([["item_id", "on_sale_from", "category"], *items]),
        "purchases.csv": _by_time(["user_id", "ts", "item_id"], rows),
    }


def orders() -> Files:
    """Customers order at a pace of their own, until they stop."""
    draw, customers, rows = Random(0), [], []
    for customer in range(800):
        day, region = draw.uniform(0, 300), draw.choice(list(_REGIONS))
        age = draw.randint(18, 80) if draw.random() < 0.9 else None
        customers.append([f"c{customer}", _day(day).date(), age, region])
        pause = draw.choice([7, 14, 40])
        while day < 365:
            rows.append([f"c{customer}", _day(day), round(draw.lognormvariate(3, 0.7), 2)])
            day += 365 if draw.random() < _REGIONS[region] else draw.expovariate(1 / pause)
    return {
        "customers.csv": as_csv([["customer_id", "joined", "age", "region"], *customers]),
        "orders.csv": _by_time(["customer_id", "ts", "amount"], rows),
    }


def sales() -> Files:
    """Shops of unlike sizes, busy on Saturdays and shut on Sundays."""
    draw, rows = Random(0), []
    for shop in range(12):
        size = 20 * 1.5**shop
        for number in range(draw.randrange(60), 365):
            day = _day(number).date()
            busy = [1, 0.9, 0.9, 1.1, 1.4, 2, 0][day.weekday()]
            for _ in range(2 if busy and draw.random() < 0.98 else 0):
                rows.append([f"s{shop}", day, round(size * busy * draw.uniform(0.6, 1.4), 2)])
    return {"sales.csv": _by_time(["shop", "day", "amount"], rows)}

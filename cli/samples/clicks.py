"""Click logs: daily folders of impressions and clicks, and a file in Criteo's layout."""

from __future__ import annotations

import random
from collections import defaultdict
from datetime import datetime, timedelta
from typing import Any

from recordmill.cli.samples.files import Files, as_csv, as_lines

_FIRST_DAY = datetime(2026, 3, 1)
_USERS, _VIEWS_PER_DAY = 30, 400
_COLUMNS = {
    "impressions": ["view_id", "user_id", "item_id", "ts", "price"],
    "clicks": ["view_id", "ts"],
}


def daily_logs(days: int = 14) -> Files:
    """One day more than `days`, since the last day's labels need it."""
    draw = random.Random(0)
    logs: dict[tuple[str, Any], list[list[Any]]] = defaultdict(list)
    for number in range((days + 1) * _VIEWS_PER_DAY):
        day = number // _VIEWS_PER_DAY
        # Times are coarse, so that some are tied and some lie just 30 minutes apart.
        time = _FIRST_DAY + timedelta(day, minutes=10 * draw.randrange(144))
        user = f"u{draw.randrange(_USERS + day)}"
        item = f"i{draw.randrange(5 * day, 5 * day + 50)}"
        price = round(draw.lognormvariate(2, 0.5), 2)
        logs["impressions", time.date()].append([f"v{number}", user, item, time, price])
        for _ in range(draw.choice([0, 0, 0, 0, 1, 3])):
            clicked = time + timedelta(minutes=10 * draw.randrange(6))
            logs["clicks", clicked.date()].append([f"v{number}", clicked])
    profiles = [
        [f"u{user}", _FIRST_DAY + timedelta(hours=hour), draw.choice(["br", "de", "in", "jp"])]
        for user in range(_USERS)
        for hour in draw.sample(range(-200, 200), 4)
    ]
    return {
        f"{kind}/dt={date}/log.csv": as_csv([_COLUMNS[kind], *rows])
        for (kind, date), rows in logs.items()
    } | {"profiles.csv": as_csv([["user_id", "valid_from", "country"], *profiles])}


def criteo_log() -> Files:
    draw = random.Random(0)
    rows: list[list[Any]] = [
        ["label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27))]
    ]
    values = ["", *(f"{draw.getrandbits(32):08x}" for _ in range(11))]
    for _ in range(200):
        counts = [draw.choice(["", -1, 0, 1, 7, 250]) for _ in range(13)]
        rows.append([int(draw.random() < 0.25), *counts, *draw.choices(values, k=26)])
    return {"criteo.tsv": as_lines(rows, "\t")}

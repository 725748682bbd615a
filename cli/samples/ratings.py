"""Ratings in the layouts of MovieLens. Nothing here comes from that dataset."""

from __future__ import annotations

import random
from typing import Any

from recordmill.cli.samples.files import Files, as_csv, as_lines
from recordmill.cli.samples.text import LOOKS, PLACES

_GENRES = ["Action", "Comedy", "Drama", "Horror", "Sci-Fi"]
_Rows = list[list[Any]]


def _tables() -> tuple[_Rows, _Rows, _Rows]:
    draw = random.Random(0)
    titles = [f"{look} {place}".title() for look in LOOKS[:6] for place in PLACES]
    movies = [
        [id, f"{title} ({draw.randrange(1980, 2001)})", "|".join(draw.sample(_GENRES, 1 + id % 2))]
        for id, title in enumerate(titles, 1)
    ]
    users, ratings = [], []
    for user in range(1, 41):
        facts = draw.choice("FM"), draw.choice([18, 25, 35, 45]), draw.randrange(21)
        users.append([user, *facts, f"{draw.randrange(100_000):05}"])
        time = 960_000_000
        for movie in draw.sample(range(1, len(movies) + 1), draw.randint(5, 25)):
            # As in the real files, some of a user's ratings share their second.
            time += 0 if draw.random() < 0.07 else draw.randrange(1, 100_000)
            ratings.append([user, movie, draw.randint(1, 5), time])
    return movies, users, ratings


def dat_files() -> Files:
    names = "movies.dat", "users.dat", "ratings.dat"
    return {name: as_lines(rows, "::") for name, rows in zip(names, _tables(), strict=True)}


def csv_files() -> Files:
    movies, _, ratings = _tables()
    return {
        "movies.csv": as_csv([["movieId", "title", "genres"], *movies]),
        "ratings.csv": as_csv([["userId", "movieId", "rating", "timestamp"], *ratings]),
    }

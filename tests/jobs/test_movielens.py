"""The ready-made job, held to a script that shares no code with it."""

import collections
import csv

import pytest

import recordmill
from tests.support.cluster import ROOT

SAMPLE = ROOT / "examples/movielens"


def lines(name):
    return [line.split("::") for line in (SAMPLE / name).read_text("latin-1").splitlines()]


def as_csv(folder):
    headers = {"ratings": "userId,movieId,rating,timestamp", "movies": "movieId,title,genres"}
    folder.mkdir()
    for name, header in headers.items():
        with open(folder / f"{name}.csv", "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([header.split(","), *lines(f"{name}.dat")])
    return folder


def examples(tf, folder):
    for record in tf.data.TFRecordDataset(sorted(map(str, folder.glob("part-*")))):
        features = tf.train.Example.FromString(record.numpy()).features.feature
        yield {n: list(getattr(f, f.WhichOneof("kind")).value) for n, f in features.items()}


@pytest.mark.parametrize("name", ["movielens", "movielens_csv"])
def test_the_rows(tmp_path, tf, name):
    folder = SAMPLE if name == "movielens" else as_csv(tmp_path / "csv")
    recordmill.run(name, {"input": folder, "output": tmp_path})

    movies = {int(n): (title, genres) for n, title, genres in lines("movies.dat")}
    users = {int(n): facts for n, *facts in lines("users.dat")}
    rated, wanted = collections.defaultdict(list), collections.defaultdict(dict)
    for user, movie, rating, time in sorted(
        (list(map(int, r)) for r in lines("ratings.dat")), key=lambda r: r[3]
    ):
        rated[user].append((movie, rating, time))
    for user, own in rated.items():
        parts = (
            ["train"] * (len(own) - 2) + ["eval", "test"] if len(own) > 2 else ["train"] * len(own)
        )
        for part, (movie, rating, time) in zip(parts, own, strict=True):
            (title, genres), (gender, age, occupation, code) = movies[movie], users[user]
            row = {"user_id": [user], "movie_id": [movie], "rating": [rating], "timestamp": [time]}
            row |= {"title": [title.encode()], "genres": genres.encode().split(b"|")}
            if name == "movielens":
                row |= {"gender": [gender.encode()], "age": [int(age)], "zip": [code.encode()]}
                row |= {"occupation": [int(occupation)]}
            wanted[part][user, movie] = row | {"history": [m for m, _, t in own if t < time][-50:]}

    counts = collections.Counter(movie for _, movie in wanted["train"])
    ids = collections.defaultdict(lambda: 1)
    ids |= {m: n for n, m in enumerate(sorted(counts, key=lambda m: (-counts[m], m)), 2)}
    for part, rows in wanted.items():
        found = list(examples(tf, tmp_path / part))
        for row in found:
            unseen = movies.keys() - {movie for movie, _, _ in rated[row["user_id"][0]]}
            negatives = collections.Counter(row.pop("negatives"))
            assert negatives.total() == 4 and negatives <= collections.Counter(
                ids[m] for m in unseen
            )
        for row in rows.values():
            row |= {key: [ids[movie] for movie in row[key]] for key in ("movie_id", "history")}
        assert len(found) == len(rows)
        assert {(row["user_id"][0], row["title"][0]): row for row in found} == {
            (user, row["title"][0]): row for (user, _), row in rows.items()
        }

    request = {"user_id": 1, "timestamp": 0, "title": "", "genres": [], "history": [*counts][:9]}
    request |= {"gender": "F", "age": 1, "zip": "", "occupation": 0}
    served = recordmill.load_transform(tmp_path / "train")(
        [request | {"movie_id": movie} for movie in range(500)]
    )
    assert [row["movie_id"] for row in served] == [ids[movie] for movie in range(500)]
    assert served[0]["history"] == [ids[movie] for movie in request["history"]]

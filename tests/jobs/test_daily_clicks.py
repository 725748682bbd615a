"""A backfill of the ready-made job, held to a script that shares no code with it."""

import collections
import csv
import itertools
import json
import runpy
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

import recordmill
from recordmill import DataError, RecordmillError
from tests.jobs.test_movielens import examples
from tests.support.cluster import ROOT
from tests.support.workbench import command, contents

click_logs = runpy.run_path(ROOT / "examples/make_click_logs.py")["make"]
DAYS = [f"2026-03-{day:02}" for day in range(1, 15)]
HALF_HOUR, WEEK = timedelta(minutes=30), timedelta(7)


def read(folder, pattern, time="ts"):
    files = sorted(folder.glob(pattern))
    rows = [row for file in files for row in csv.DictReader(file.read_text().splitlines())]
    return [row | {"ts": datetime.fromisoformat(row[time]).replace(tzinfo=UTC)} for row in rows]


def independent(logs):
    """Each day's examples by view, and the ids as they stood after that day."""
    views, profiles = read(logs, "impressions/*/*"), read(logs, "profiles.csv", "valid_from")
    clicks, by_user = collections.defaultdict(list), collections.defaultdict(list)
    for click in read(logs, "clicks/*/*"):
        clicks[click["view_id"]].append(click["ts"])
    for view in views:
        now = view["ts"]
        view["label"] = any(now <= time <= now + HALF_HOUR for time in clicks[view["view_id"]])
        own = [p for p in profiles if p["user_id"] == view["user_id"] and p["ts"] <= now]
        view["country"] = max(own, key=lambda p: p["ts"])["country"] if own else None
        by_user[view["user_id"]].append(view)
    ids = {"user_id": {}, "item_id": {}, "country": {}}
    for day in DAYS:
        today, rows = [view for view in views if str(view["ts"].date()) == day], {}
        for name, own in ids.items():
            new = collections.Counter(v[name] for v in today if v[name] and v[name] not in own)
            own |= {
                v: n for n, v in enumerate(sorted(new, key=lambda v: (-new[v], v)), len(own) + 1)
            }
        for view in today:
            now = view["ts"]
            week = [other for other in by_user[view["user_id"]] if now - WEEK <= other["ts"] < now]
            rows[view["view_id"].encode()] = {
                "ts": [int(now.timestamp()) * 10**6],
                "price": [float(np.float32(view["price"]))],
                "label": [view["label"]],
                "views_7d": [len(week)],
                "clicks_7d": [sum(one["label"] for one in week if one["ts"] < now - HALF_HOUR)],
            } | {name: [own[view[name]]] for name, own in ids.items() if view[name]}
        yield day, rows


def backfill(days, *flags):
    places = ["--set", "input=logs", "--set", "output=out"]
    return command("run", "daily_clicks", *places, "--each", f"day={days}", *flags)


def statuses(days, *flags):
    done = backfill(days, "--json", *flags)
    assert done.returncode == 0, done.stderr
    return [run["status"] for run in json.loads(done.stdout)["runs"]]


def one_day(day, **params):
    return recordmill.run("daily_clicks", {"input": "logs", "output": "out", "day": day} | params)


@pytest.mark.timeout(400)
def test_fourteen_days(job, tf):
    logs, whole = click_logs(Path("logs")), f"{DAYS[0]}..{DAYS[-1]}"
    assert statuses(whole) == ["written"] * 14
    for day, rows in independent(logs):
        found = list(examples(tf, Path(f"out/train/dt={day}")))
        assert len(found) == len(rows)
        assert {row.pop("view_id")[0]: row for row in found} == rows
    listed = [json.loads(Path(f"out/vocabulary/{day}.json").read_text())["values"] for day in DAYS]
    for before, after in itertools.pairwise(listed):
        assert len(after) > len(before)
        for name in ("user_id", "item_id", "country"):
            old, new = ([e["value"] for e in own if e["column"] == name] for own in (before, after))
            assert old and new[: len(old)] == old

    assert statuses(whole) == ["up_to_date"] * 14
    before = contents("out")
    assert statuses(DAYS[2], "--force") == ["written"]
    assert statuses(whole) == ["up_to_date"] * 3 + ["written"] * 11
    changed = {name for name, content in contents("out").items() if before.get(name) != content}
    assert changed == {"train/_manifest.json"}

    request = {"view_id": "v", "user_id": "u3", "ts": "2026-03-15T08:00:00Z", "price": 1.5}
    request |= {"views_7d": 0, "clicks_7d": 0, "country": None}
    items = [entry["value"] for entry in listed[-1] if entry["column"] == "item_id"]
    request["item_id"] = items[-1]
    assert recordmill.load_transform("out/train")(request)["item_id"] == len(items)
    assert recordmill.load_transform(f"out/train/dt={DAYS[0]}")(request)["item_id"] == 0


@pytest.mark.slow
def test_a_backfill_stops_at_a_day_whose_late_clicks_are_missing(job):
    shutil.rmtree(click_logs(Path("logs"), 4) / f"clicks/dt={DAYS[2]}")
    done = backfill(f"{DAYS[0]}..{DAYS[3]}", "--summary", "summary.json")
    assert done.returncode and "Traceback" not in done.stderr
    assert f"stopped at day={DAYS[1]}" in done.stderr and f"clicks/dt={DAYS[2]}" in done.stderr
    summary = json.loads(Path("summary.json").read_text())
    assert (summary["status"], len(summary["runs"])) == ("failed", 1)
    assert [path.name for path in Path("out/train").glob("dt=*")] == [f"dt={DAYS[0]}"]


@pytest.mark.slow
def test_a_broken_day_is_not_published(job):
    logs = click_logs(Path("logs"), 4)
    one_day(DAYS[0])
    before = contents("out")
    with pytest.raises(RecordmillError, match=f"{DAYS[1]}.json does not exist"):
        one_day(DAYS[2], continued=True)
    file = logs / f"impressions/dt={DAYS[1]}/log.csv"
    header, *rows = csv.reader(file.read_text().splitlines())
    broken = [[f"x{row[0]}", *row[1:-1], str(100 * float(row[-1]))] for row in rows]
    file.write_text("\n".join(map(",".join, [header, *broken])))
    with pytest.raises(DataError, match="'label' has a mean of 0, below.*'price' has a drift of 1"):
        one_day(DAYS[1], continued=True)
    assert contents("out") == before


@pytest.mark.slow
@pytest.mark.parametrize("log", ["impressions", "clicks"])
def test_a_missing_day_stops_the_days_whose_week_it_is_in(job, log):
    shutil.rmtree(click_logs(Path("logs"), 11) / f"{log}/dt={DAYS[1]}")
    for day in DAYS[1], DAYS[4], DAYS[8]:
        with pytest.raises(DataError, match=f"{log}: there is no file in dt={DAYS[1]},"):
            one_day(day)
    assert not Path("out/train").exists()
    assert one_day(DAYS[9]).status == "written"

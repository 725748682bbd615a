"""Makes up the input of the `daily_clicks` config: python make_click_logs.py FOLDER [DAYS]"""

import csv
import random
import sys
from collections import defaultdict
from datetime import datetime, timedelta
from pathlib import Path

FIRST_DAY = datetime(2026, 3, 1)
USERS, VIEWS_PER_DAY = 30, 400
COLUMNS = {
    "impressions": ["view_id", "user_id", "item_id", "ts", "price"],
    "clicks": ["view_id", "ts"],
}


def write_csv(path, header, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def make(folder, days=14):
    draw, logs = random.Random(0), defaultdict(list)
    for number in range((int(days) + 1) * VIEWS_PER_DAY):
        day = number // VIEWS_PER_DAY
        # Times are coarse, so that some are tied and some lie just 30 minutes apart.
        time = FIRST_DAY + timedelta(day, minutes=10 * draw.randrange(144))
        user, item = f"u{draw.randrange(USERS + day)}", f"i{draw.randrange(5 * day, 5 * day + 50)}"
        price = round(draw.lognormvariate(2, 0.5), 2)
        logs["impressions", time.date()].append([f"v{number}", user, item, time, price])
        for _ in range(draw.choice([0, 0, 0, 0, 1, 3])):
            clicked = time + timedelta(minutes=10 * draw.randrange(6))
            logs["clicks", clicked.date()].append([f"v{number}", clicked])
    for (kind, date), rows in logs.items():
        write_csv(Path(folder, kind, f"dt={date}", "log.csv"), COLUMNS[kind], rows)
    profiles = [
        [f"u{user}", FIRST_DAY + timedelta(hours=hour), draw.choice(["br", "de", "in", "jp"])]
        for user in range(USERS)
        for hour in draw.sample(range(-200, 200), 4)
    ]
    write_csv(Path(folder, "profiles.csv"), ["user_id", "valid_from", "country"], profiles)
    return folder


if __name__ == "__main__":
    make(*sys.argv[1:])

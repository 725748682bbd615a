"""Makes up any number of days for `daily_clicks`: python make_click_logs.py FOLDER [DAYS]

`recordmill init daily_clicks --sample` makes two weeks, and needs no checkout.
"""

import sys
from pathlib import Path

from recordmill.cli.samples import clicks, files


def make(folder, days=14):
    files.write(Path(folder), clicks.daily_logs(int(days)))
    return folder


if __name__ == "__main__":
    make(*sys.argv[1:])

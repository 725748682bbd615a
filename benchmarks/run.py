"""Runs the named cases, or all, and prints a Markdown table."""

import sys

from benchmarks import cases


def main(names):
    by_name = {case.__name__: case for case in cases.CASES}
    if not by_name.keys() >= set(names):
        sys.exit(f"the cases are: {' '.join(by_name)}")
    print("| Work | Ours against the peer | Our speed | Our MB |\n|---|---|---|---|")
    for name in names or by_name:
        for result in by_name[name]():
            print(result.as_row(), flush=True)
    cases.clean_up()


if __name__ == "__main__":
    main(sys.argv[1:])

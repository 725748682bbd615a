"""Fails unless mypy and pyright both know every public name, though most are loaded lazily."""

import importlib
import re
import subprocess
import sys
import tempfile
from pathlib import Path

MODULES = ["recordmill", "recordmill.io_connectors", "recordmill.transforms"]
CHECKERS = {
    "mypy": ([], r'Revealed type is "(.*)"'),
    "pyright": (["--pythonpath", sys.executable], r'Type of ".*?" is "(.*)"'),
}


def main():
    names = [f"{one}.{name}" for one in MODULES for name in importlib.import_module(one).__all__]
    lines = [*(f"import {one}" for one in MODULES), *(f"reveal_type({name})" for name in names)]
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "names.py")
        script.write_text("\n".join(lines) + "\n")
        for checker, (flags, pattern) in CHECKERS.items():
            command = [sys.executable, "-m", checker, *flags, script]
            printed = subprocess.run(command, capture_output=True, text=True).stdout
            types = zip(names, re.findall(pattern, printed), strict=True)
            if unknown := [name for name, kind in types if kind in ("Any", "Unknown")]:
                sys.exit(f"{checker} cannot resolve {', '.join(unknown)}")
            print(f"{checker} resolves all {len(names)} public names")


if __name__ == "__main__":
    main()

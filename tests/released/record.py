"""Records the installed release in a folder named after its version."""

import json
import tempfile
from pathlib import Path

import recordmill
from tests.released import jobs, surface


def save(path, facts):
    """One line for each entry."""
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in facts.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def written(folder):
    rows = jobs.rows_of(folder)
    batches = jobs.resumable(folder)
    next(batches)
    state = batches.state_dict()
    return {"rows": rows, "state": state, "rest": [batch["id"].tolist() for batch in batches]}


def main(folder, scratch):
    folder.mkdir()
    save(folder / "names.json", surface.names())
    save(folder / "flags.json", surface.flags())
    save(folder / "config_keys.json", surface.config_keys())
    jobs.put_inputs()
    chosen = {name: jobs.chosen_by(name, scratch / name) for name in jobs.JOBS}
    save(folder / "chosen.json", chosen | {"python": jobs.chosen_in_python(scratch / "python")})
    for day in range(2):
        jobs.put_day(day)
        recordmill.run(jobs.incremental(folder / "incremental"))
    recordmill.run(jobs.featured(folder / "featured"))
    for name, content in jobs.fitted_files().items():
        (folder / "featured" / name).write_bytes(content)
    datasets = [*(f"featured/{to}" for to in jobs.FORMATS), "incremental/a", "incremental/b"]
    save(folder / "datasets.json", {name: written(folder / name) for name in datasets})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(__file__).parent / recordmill.__version__, Path(temporary))

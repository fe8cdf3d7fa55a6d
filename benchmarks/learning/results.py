"""Trials are kept as they finish, so that a benchmark of an hour can be interrupted and run again."""

import json
from pathlib import Path

FOLDER = Path("runs/benchmarks")


def stored(name):
    path = FOLDER / f"{name}.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def once(name, measure, **key):
    """The stored trial with this key, or else the key and the fields that `measure()` returns."""
    for trial in stored(name):
        if key.items() <= trial.items():
            return trial
    trial = key | measure()
    FOLDER.mkdir(parents=True, exist_ok=True)
    with (FOLDER / f"{name}.jsonl").open("a") as file:
        file.write(json.dumps(trial) + "\n")
    print(
        name, {field: value[-1] if field == "curve" else value for field, value in trial.items()}, flush=True
    )
    return trial

"""How `release-2/` was made, by version 0.2.0 (commit fdbbfb6). Never make it again.

`binned` was stopped while a frozen policy had its trial.
"""

import json
import os
from pathlib import Path

from make_release_1 import SMALL, SMALL_MODEL, command, conduct

RUNS = {
    "binned": f"Pendulum-v1 --steps 2100 {SMALL_MODEL}",
    "traced": f"CartPole-v1 --algo sarsa-lambda --set trace_length=3 --steps 650 {SMALL}",
}

if __name__ == "__main__":
    folder = Path(__file__).with_name("release-2")
    folder.mkdir()
    os.chdir(folder)
    for name, words in RUNS.items():
        command(f"train {words} --seed 0 --keep 1 --out {name}")
    Path("conduct.json").write_text(json.dumps({name: conduct(name) for name in RUNS}) + "\n")

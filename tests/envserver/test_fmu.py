"""Real FMUs, built with PythonFMU, behind their descriptions."""

import math
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import stepwire
from stepwire_protocol.errors import StepwireError

EXAMPLE = Path(__file__).parents[2] / "envserver/examples/fmu"
TANK = (EXAMPLE / "tank.toml").read_text()
COUNTER = """
from pythonfmu3 import *

class Counter(Fmi3Slave):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.by, self.enabled, self.count, self.clock = 0, False, 0, 0.0
        discrete = {"variability": Fmi3Variability.discrete}
        self.register_variable(Int32("by", causality=Fmi3Causality.input, **discrete))
        self.register_variable(Boolean("enabled", causality=Fmi3Causality.input, **discrete))
        self.register_variable(Int32("count", causality=Fmi3Causality.output, **discrete))
        self.register_variable(Float64("clock", causality=Fmi3Causality.output))

    def do_step(self, time, step):
        self.count += self.by * self.enabled
        self.clock = time + step
        return Fmi3StepResult(status=Fmi3Status.ok, terminateSimulation=self.count >= 5)
"""
COUNTER_TASK = """
fmu = "Counter.fmu"
step = 0.25
outputs = ["clock", "count"]
inputs = { by = [1, 3], enabled = [false, true] }
reward = [{ weight = 10 }, { variable = "count", shape = "square", weight = -1 }]
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("fmu") / "example")
    (folder / "counter.py").write_text(COUNTER)
    (folder / "counter.toml").write_text(COUNTER_TASK)
    for builder, model in (("pythonfmu", "tank.py"), ("pythonfmu3", "counter.py")):
        subprocess.run([sys.executable, "-m", builder, "build", "-f", model], cwd=folder, check=True)
    return folder


def test_the_tank_follows_its_equation_until_it_overflows(folder):
    with stepwire.launch(str(folder / "tank.toml"), env_args={"area": 1, "start_level": 1.5}) as env:
        assert env.metadata["action_names"] == ["inflow=0.0", "inflow=0.2", "inflow=0.5"]
        for _ in range(2):
            assert env.reset()[0].tolist() == [1.5]
            first = 1.5 + 0.5 - 0.2 * math.sqrt(1.5)
            second = first + 0.5 - 0.2 * math.sqrt(first)
            third = second + 0.5 - 0.2 * math.sqrt(second)
            steps = [env.step(2) for _ in range(3)]
            assert [step[0][0] for step in steps] == pytest.approx([first, second, third])
            assert [step[1] for step in steps] == pytest.approx([1 - first, 1 - second, 1 - third - 20])
            assert [step[2] for step in steps] == [False, False, True]


def test_the_tank_is_seeded_and_learned(folder):
    with stepwire.launch(str(folder / "tank.toml")) as env:
        starts = [env.reset(seed=seed)[0][0] for seed in (0, 1, 0)]
        assert starts[0] == starts[2] != starts[1]
        agent = stepwire.SarsaP(env.observation_space, env.action_space, seed=0, gamma=env.metadata["gamma"])
        stepwire.train(agent, env, steps=8000, seed=0)
        policy = agent.frozen()
        action, levels = policy.start(*env.reset(seed=2)), []
        while action is not None:
            step = env.step(action)
            levels.append(step[0][0])
            action = policy.step(*step)
    assert (len(levels), step[3]) == (100, True)
    assert levels[15:] == pytest.approx([1.0] * 85, abs=0.2)


def test_fmi_3_with_two_typed_inputs_that_ends_itself(folder):
    with stepwire.launch(str(folder / "counter.toml")) as env:
        assert env.metadata["action_names"][3] == "by=3 enabled=True"
        env.reset()
        steps = [env.step(action) for action in (3, 2, 1, 1)]
    assert [step[0].tolist() for step in steps] == [[0.25, 3], [0.5, 3], [0.75, 4], [1.0, 5]]
    assert [step[1:3] for step in steps] == [(1, False), (1, False), (-6, False), (-15, True)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('["level"]', '["Level"]', "no variable 'Level'. Did you mean level?"),
        ("inflow = [", "level = [", "'level' is not an input"),
        ("start_level =", "level =", "computes 'level' itself"),
        ("start_level = [0.2, 1.8]", 'tank.area = "wide"', "no variable 'tank.area'"),
        ("start_level = [0.2, 1.8]", 'area = "wide"', "cannot be 'wide'"),
        ("Tank.fmu", "Absent.fmu", "There is no FMU at"),
        ("Tank.fmu", "tank.py", "not a zip file"),
        ("Tank.fmu", "Windows.fmu", "was built for win64"),
    ],
)
def test_a_description_that_does_not_fit_its_fmu_is_refused(folder, old, new, message):
    with zipfile.ZipFile(folder / "Tank.fmu") as whole, zipfile.ZipFile(folder / "Windows.fmu", "w") as part:
        for name in whole.namelist():
            if "linux" not in name:
                part.writestr(name, whole.read(name))
    (folder / "misfit.toml").write_text(TANK.replace(old, new))
    with pytest.raises(StepwireError, match=re.escape(message)):
        stepwire.launch(str(folder / "misfit.toml"))

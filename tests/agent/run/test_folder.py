import json
import logging
import resource
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import stepwire
from stepwire.core.errors import CheckpointError, Diverged, FolderError
from stepwire.run.metrics import Metrics
from stepwire.store import saver
from stepwire.store.config import RunConfig
from stepwire.store.folder import RunFolder
from stepwire_protocol.errors import UsageError
from tests.agent.run.simulators import Walk, agent_for, learned

OFTEN = 1e-9


@pytest.fixture
def run(tmp_path):
    """A run with checkpoints of steps 100, 200 and 300."""
    agent = agent_for(Walk())
    with RunFolder.create(tmp_path / "run", RunConfig.of(agent)) as folder:
        for step in (0, 100, 200, 300):
            if step:
                stepwire.train(agent, Walk(), steps=100)
            checkpoint = agent.snapshot()
            checkpoint.header["step"] = step
            folder.save(checkpoint, keep=3)
    return folder


@contextmanager
def full_disk():
    """Writes beyond 2 kB fail in the kernel, part-way through, as they do when a disk fills up."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        yield lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_retention_is_bounded_and_a_checkpoint_can_be_chosen(run):
    assert list(run.saved()) == [300, 200, 100]
    assert stepwire.load(run.path).steps == 300
    assert stepwire.load(run.path, checkpoint=100).steps == 100
    with pytest.raises(UsageError, match="one of 300, 200, 100"):
        stepwire.load(run.path, checkpoint=150)


def test_a_damaged_checkpoint_gives_way_to_the_one_before(run, caplog):
    latest = run.saved()[300]
    content = bytearray(latest.read_bytes())
    content[-100] ^= 1
    latest.write_bytes(content)
    assert stepwire.load(run.path).steps == 200
    assert "damaged" in caplog.text
    with pytest.raises(CheckpointError, match="damaged"):
        stepwire.load(run.path, checkpoint=300)


def test_a_run_is_replaced_only_when_asked_and_other_files_never(run, tmp_path):
    with pytest.raises(UsageError, match="already holds a run"):
        stepwire.train(agent_for(Walk()), Walk(), steps=10, out=run.path)
    (run.path / "notes.txt").write_text("mine")
    stepwire.train(agent_for(Walk()), Walk(), steps=10, out=run.path, overwrite=True)
    assert max(run.saved()) == 10
    assert (run.path / "notes.txt").read_text() == "mine"

    (tmp_path / "config.json").write_text('{"editor": "settings"}')
    with pytest.raises(UsageError, match="not a run"):
        stepwire.train(agent_for(Walk()), Walk(), steps=10, out=tmp_path, overwrite=True)


def test_a_second_writer_is_locked_out(run):
    with RunFolder(run.path).lock():
        with pytest.raises(FolderError, match="locked"):
            RunFolder(run.path).lock()
        with pytest.raises(FolderError, match="locked"):
            stepwire.train(agent_for(Walk()), Walk(), steps=10, out=run.path, overwrite=True)
    assert list(run.saved()) == [300, 200, 100]
    RunFolder(run.path).lock().close()


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"format_version": 3}, "Upgrade"),
        ({"env": 5}, "env: Expected str"),
        ({"plan": {"keep": 0}}, "keep"),
    ],
)
def test_a_config_that_cannot_be_trusted_is_refused(run, change, complaint):
    run.config_path.write_text(json.dumps(json.loads(run.config_path.read_text()) | change))
    with pytest.raises(FolderError, match=complaint):
        RunFolder(run.path).lock()


def test_a_torn_last_row_of_metrics_is_left_out(run):
    run.write_metrics([{"steps": 100, "return": None}, {"steps": 200, "return": 1.5}])
    with run.metrics_path.open("a") as file:
        file.write("300,2")
    metrics = run.metrics()
    assert metrics["steps"].tolist() == [100, 200]
    np.testing.assert_array_equal(metrics["return"], [np.nan, 1.5])


def test_metrics_stay_small_over_a_billion_steps():
    progress, rows = SimpleNamespace(last_step=0), 0
    while progress.last_step < 10**9:
        progress.last_step = Metrics.next_step.fget(progress)
        rows += 1
    assert rows < 6500


def test_the_best_evaluated_checkpoint_outlasts_worse_ones(tmp_path):
    class Souring(Walk):
        def step(self, action):
            observation, _, *rest = super().step(action)
            # Each that falls short is followed by the best one again.
            evaluation = (self.steps - 1) // 200
            return observation, [1.0, 3.0, 2.0, 3.0, 0.0, 3.0][evaluation], *rest

    agent = agent_for(Walk())
    stepwire.train(agent, Walk(), steps=400, eval_every=100, eval_env=Souring(), out=tmp_path, keep=1)
    assert list(RunFolder(tmp_path).saved()) == [400]
    assert stepwire.load(tmp_path, checkpoint="best").steps == 200


def test_the_agent_keeps_learning_through_a_full_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(saver, "RETRY_SECONDS", 0)
    messages, steps_when_full = [], []
    handler = logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    monkeypatch.setattr(logging.getLogger("stepwire"), "handlers", [handler])
    filling = full_disk()

    def callback(row):
        if row["steps"] == 100:
            callback.free_space = filling.__enter__()
        elif messages and len(steps_when_full) < 50:
            steps_when_full.append(row["steps"])
            assert stepwire.load(tmp_path).steps <= 100
            if len(steps_when_full) == 50:
                callback.free_space()
        return len(messages) == 2

    agent = agent_for(Walk())
    try:
        stepwire.train(agent, Walk(), out=tmp_path, checkpoint_every=OFTEN, callback=callback)
    finally:
        filling.__exit__(None, None, None)
    assert "File too large. The run goes on" in messages[0]
    assert messages[1] == "Checkpoints are being written again."
    assert learned(stepwire.load(tmp_path, "latest")) == learned(agent)
    assert RunFolder(tmp_path).metrics()["steps"].tolist() == list(range(100, agent.steps + 1, 100))
    assert not list(tmp_path.rglob("*.partial"))


def test_a_last_checkpoint_that_cannot_be_written_is_rescued(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    checkpoints = tmp_path / "run" / "checkpoints"

    def unplug(row):
        shutil.rmtree(checkpoints)
        checkpoints.touch()

    with pytest.raises(CheckpointError, match=r"Cannot write the checkpoint.* move ") as failure:
        stepwire.train(agent_for(Walk()), Walk(), steps=100, out=tmp_path / "run", callback=unplug)
    rescued = Path(str(failure.value).split(" move ")[1].split(" into ")[0])
    assert stepwire.load(rescued).steps == 100


def test_diverged_values_are_never_saved(tmp_path):
    agent = agent_for(Walk(), optimiser="sgd", learning_rate=10)
    with pytest.raises(Diverged, match="were not saved"):
        stepwire.train(agent, Walk(), steps=10_000, out=tmp_path, checkpoint_every=OFTEN)
    assert agent.diverged()
    assert not any(stepwire.load(path).diverged() for path in (tmp_path / "checkpoints").iterdir())


def test_tensorboard_gets_the_rows_of_metrics(tmp_path):
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    stepwire.train(agent_for(Walk()), Walk(), steps=300, out=tmp_path, tensorboard=True)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Tensors("return")
    assert [event.step for event in events] == [100, 200, 300]
    returns = [float(make_ndarray(event.tensor_proto)) for event in events]
    assert returns == pytest.approx(RunFolder(tmp_path).metrics()["return"])


def test_metrics_that_cannot_be_written_do_not_cost_the_checkpoint(tmp_path):
    def block(row):
        (tmp_path / "metrics.csv").mkdir()

    with pytest.raises(CheckpointError, match=r"metrics\.csv.*checkpoint itself was written"):
        stepwire.train(agent_for(Walk()), Walk(), steps=100, out=tmp_path, callback=block)
    assert stepwire.load(tmp_path).steps == 100


def test_metrics_begin_again_if_their_file_is_removed(run):
    run.write_metrics([{"steps": 100}])
    run.metrics_path.unlink()
    run.write_metrics([{"steps": 200}])
    assert run.metrics_path.read_text() == "steps\n200\n"


def test_numbers_in_info_reach_the_metrics_whenever_they_first_appear(tmp_path):
    class Telling(Walk):
        told = 0

        def step(self, action):
            self.told += 1
            late = {"=late, rare\x1b": 7} if self.told > 150 else {}
            return *super().step(action)[:4], {"count": self.told, "word": "x", "bad": np.nan, **late}

    stepwire.train(agent_for(Walk()), Telling(), steps=100, out=tmp_path / "run")
    RunFolder(tmp_path / "run").write_metrics([{"steps": 101, "new": 2.5}])
    np.testing.assert_array_equal(RunFolder(tmp_path / "run").metrics()["new"], [np.nan, 2.5])
    stepwire.train(agent_for(Walk()), Telling(), steps=300, out=tmp_path / "longer")
    told = {
        name: column for name, column in RunFolder(tmp_path / "longer").metrics().items() if "info." in name
    }
    assert all(name.startswith("info.") and name.isprintable() for name in told)
    np.testing.assert_array_equal(list(told.values()), [[50.5, 150.5, 250.5], [np.nan, 7, 7]])

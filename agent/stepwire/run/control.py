"""What a running agent does on `stepwire control`."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from stepwire.core.errors import CheckpointError, Diverged
from stepwire.guard.guarded import Guarded
from stepwire.run.control_socket import ControlSocket, Reply
from stepwire.run.runner import Runner
from stepwire.run.status import status_of
from stepwire_protocol.errors import StepwireError, UsageError

log = logging.getLogger("stepwire")

POLL_SECONDS = 0.025


class Control:
    """`save` and `stop` are answered only once the checkpoint is on disk."""

    def __init__(self, runner: Runner, run: Path) -> None:
        self._runner, self._socket = runner, ControlSocket(run, "train" if runner.saver else "deploy")
        self._awaiting_stop: list[Reply] = []
        runner.every(POLL_SECONDS, self._poll)

    def close(self) -> None:
        for reply in self._awaiting_stop:
            status = status_of(self._runner)
            _answer(reply, status, "Stopped.")(status["checkpoint_error"])
        self._socket.close()

    def _poll(self) -> None:
        if asked := self._socket.receive():
            request, reply = asked
            try:
                self._obey(request.get("command"), request.get("value"), reply)
            except StepwireError as error:
                reply({"error": str(error), "exit_code": error.exit_code})
                if isinstance(error, Diverged):
                    raise

    def _obey(self, command: object, value: Any, reply: Reply) -> None:
        runner = self._runner
        if command == "status":
            _answer(reply, status_of(runner), None)(None)
        elif command == "stop":
            runner.stop("stopped")
            self._awaiting_stop.append(reply)
        elif command == "baseline":
            if not (isinstance(runner.agent, Guarded) and runner.agent.controller is not None):
                raise UsageError("This run has no baseline to hand back to.")
            runner.agent.handed_back = True
            log.info("control: %s", message := "The baseline has control.")
            _answer(reply, status_of(runner), message)(None)
        elif runner.saver is None:
            raise UsageError("A deployed agent takes only status, baseline and stop.")
        elif command == "save":
            step = runner.loop.totals.steps
            status = status_of(runner) | {
                "checkpoint_step": step,
                "checkpoint_age": 0.0,
                "checkpoint_error": None,
            }
            answer = _answer(
                reply, status, f"Saved and kept. To come back to it: rollback --checkpoint {step}"
            )
            runner.save(kept=True).add_done_callback(lambda job: answer(job.result()))
        else:
            message = _change(runner, command, value)
            log.info("control: %s", message)
            _answer(reply, status_of(runner), message)(None)


def _answer(reply: Reply, status: dict[str, Any], message: str | None) -> Callable[[str | None], None]:
    """The function that sends it, given what went wrong in saving."""
    code = CheckpointError.exit_code
    return lambda failure: reply(
        {"error": failure, "exit_code": code} if failure else status | {"message": message}
    )


def _change(runner: Runner, command: object, value: Any) -> str:
    agent = runner.agent
    if command == "freeze":
        agent.freeze()
        return "Frozen: acting greedily and learning nothing."
    if command == "learn":
        if not agent.learning or getattr(agent, "handed_back", False):
            agent.unfreeze()
        return "Learning."
    if command == "explore" and value is None:
        agent.fixed_epsilon = None
        return "Exploring by the learner's own schedule."
    if command == "explore" and isinstance(value, int | float) and 0 <= value <= 1:
        agent.fixed_epsilon = float(value)
        return f"Exploring with ε = {value:g}."
    if command == "rollback" and runner.saver:
        checkpoint = runner.saver.folder.read(value or "latest")
        mode = agent.learning, agent.fixed_epsilon
        agent.restore(checkpoint)
        agent.learning, agent.fixed_epsilon = mode
        runner.snapshots.forget_scores()
        return f"Rolled back to what had been learned at step {checkpoint.step:,}."
    raise UsageError(f"The agent does not know the command {command} {value}.")

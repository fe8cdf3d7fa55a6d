"""Shows a run's status on standard error: live on a terminal, and as plain lines anywhere else."""

import math
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from stepwire_protocol.errors import printable

Status = Mapping[str, Any]

BARS = "▁▂▃▄▅▆▇█"
LABELS = {"epsilon": "ε", "td_error": "TD error"}


def status_lines(status: Status) -> list[tuple[str, str]]:
    """A label and a text for each thing that is worth showing."""
    lines = [("progress", _progress(status)), ("return", _returns(status)), ("learner", _learner(status))]
    if control := status["in_control"]:
        lines.append(("in control", f"{control['controller']} ({control['reason']})"))
    if status["ticks"]:
        lines.append(("real time", _real_time(status)))
    if status["faults"]:
        waiting = f", waiting for {status['absent']} to come back" if status["absent"] else ""
        lines.append(("faults", f"{status['faults']:,}, {status['restarts']:,} restarts{waiting}"))
        lines.append(("last fault", status["last_fault"] or "before this run was resumed"))
    if status["checkpoint_step"] is not None or status["checkpoint_error"]:
        lines.append(("checkpoint", _checkpoint(status)))
    return [(label, printable(text)) for label, text in lines]


def plain_line(status: Status) -> str:
    parts = dict(status_lines({**status, "trend": []}))
    parts.pop("last fault", None)
    if not status["checkpoint_error"]:
        parts.pop("checkpoint", None)
    unlabelled = ("progress", "learner", "real time")
    return " | ".join(text if label in unlabelled else f"{label} {text}" for label, text in parts.items())


def result_lines(status: Status) -> list[str]:
    ending = {"solved": "Solved", "steps": "Finished", "episodes": "Finished"}.get(
        status["stop_reason"], "Stopped"
    )
    lines = [
        f"{ending} after {status['steps']:,} steps, {status['episodes']:,} episodes "
        f"and {_duration(status['train_seconds'])}."
    ]
    if status["eval_return"] is not None:
        lines.append(f"Return of the greedy policy: {_number(status['eval_return'])}")
    exploring = status["learning"] and status["epsilon"]
    kept = {
        "return": "Recent return in training, lowered by exploration" if exploring else "Recent return",
        "in control": "In control",
        "real time": "Real time",
        "faults": "Faults",
    }
    status = {**status, "eval_return": None}
    return lines + [
        f"{kept[label]}: {text}" for label, text in status_lines({**status, "trend": []}) if label in kept
    ]


@contextmanager
def showing(title: str) -> Iterator[Callable[[Status], None]]:
    """Yields the function that takes each new status. A thread draws, so a terminal stalls nothing."""
    latest: list[Status] = []
    over = threading.Event()

    def publish(status: Status) -> None:
        latest[:] = [status]

    def keep_drawing(draw: Callable[[Status], None]) -> None:
        with suppress(OSError, UnicodeError):
            while not over.wait(0.25):
                if latest:
                    draw(latest[0])

    with ExitStack() as stack:
        print(printable(title), file=sys.stderr)
        draw = _live(stack) or _plain()
        thread = threading.Thread(target=keep_drawing, args=[draw], name="stepwire-display", daemon=True)
        thread.start()
        stack.callback(thread.join, 1)
        stack.callback(over.set)
        yield publish


def _live(stack: ExitStack) -> Callable[[Status], None] | None:
    if not sys.stderr.isatty():
        return None
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    if not console.is_interactive:
        return None
    stack.enter_context(suppress(OSError))  # The terminal may be gone by the end.
    live = stack.enter_context(
        Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
    )

    def draw(status: Status) -> None:
        text = Text(no_wrap=True, overflow="ellipsis")
        for label, line in status_lines(status):
            alarming = "fault" in label or (label == "checkpoint" and status["checkpoint_error"])
            text.append(f"\n{label:>10}  ", "dim").append(line, "red" if alarming else "")
        live.update(text, refresh=True)

    return draw


def _plain() -> Callable[[Status], None]:
    began = time.monotonic()
    due = began + 1

    def draw(status: Status) -> None:
        nonlocal due
        if (now := time.monotonic()) >= due:
            due = now + min(60.0, 2 + (now - began) / 10)
            print(plain_line(status), file=sys.stderr, flush=True)

    return draw


def _progress(status: Status) -> str:
    speed = status["steps_per_second"]
    left = "" if status["seconds_left"] is None else f", {_duration(status['seconds_left'])} left"
    return f"step {status['steps']:,}, episode {status['episodes']:,}, {_number(speed)} steps/s{left}"


def _returns(status: Status) -> str:
    if status["return"] is not None:
        text = f"{_number(status['return'])} {_sparkline(status['trend'])}".strip()
    elif status["reward"] is not None:
        text = f"{_number(status['reward'])} a step (no episode has ended)"
    else:
        text = "not known yet"
    return (
        text
        if status["eval_return"] is None
        else f"{text} in training, greedy {_number(status['eval_return'])}"
    )


def _learner(status: Status) -> str:
    if not status["learning"]:
        return f"frozen, ε {_number(status['epsilon'])}"
    figures = status["diagnostics"].items()
    return ", ".join(
        f"{LABELS.get(name, name.replace('_', ' '))} {_number(value)}"
        for name, value in figures
        if math.isfinite(value) and name != "in_control"
    )


def _real_time(status: Status) -> str:
    share = status["missed"] / status["ticks"]
    missed = f"missed {status['missed']:,} of {status['ticks']:,} deadlines ({share:.2%})"
    if status["latency_p50_us"] is None:
        return missed
    return f"latency p50 {status['latency_p50_us']:,} µs, p99 {status['latency_p99_us']:,} µs, {missed}"


def _checkpoint(status: Status) -> str:
    step = status["checkpoint_step"]
    text = "none" if step is None else f"of step {step:,}, {_duration(status['checkpoint_age'])} old"
    return f"{text}. {status['checkpoint_error']}" if status["checkpoint_error"] else text


def _sparkline(values: list[float]) -> str:
    if len(values) < 2 or not math.isfinite(span := max(values) - min(values)):
        return ""
    return "".join(BARS[round((value - min(values)) / (span or 1) * (len(BARS) - 1))] for value in values)


def _number(value: float) -> str:
    return f"{value:,.0f}" if 999 < abs(value) < 1e12 else f"{value:.3g}"


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    if seconds < 6000:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 2 * 86400 else f"{seconds / 86400:.1f} days"

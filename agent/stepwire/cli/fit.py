"""`stepwire fit`."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stepwire.cli import options, output
from stepwire_protocol.errors import UsageError

if TYPE_CHECKING:
    from stepwire.learners.nrr import NRR
    from stepwire.learners.nrr.fitting import FitProgress
    from stepwire.logs.reader import Log


def _column(name: str, help: str, metavar: str = "COL") -> Callable[[options.Command], options.Command]:
    return click.option(f"--{name}", metavar=metavar, help=help)


@click.command("fit")
@click.argument("log_path", metavar="LOG", type=options.PATH)
@options.out_run
@click.option(
    "--algo",
    type=click.Choice(["nrr", "rnrr"], case_sensitive=False),
    default="nrr",
    show_default=True,
    help="rnrr also uses the last few steps, for sensors that do not tell the whole state.",
)
@click.option("--env", metavar="ENV", help="Take spaces, names and discount from here. It is never stepped.")
@_column("obs", "The sensors.  [default: those of ENV, or of a recorded log]", "COL,COL")
@_column("action", "The action taken after the observation; several for a vector.  [default: action]")
@_column("reward", "The reward that followed the action.  [default: reward]")
@_column("episode", "The episode's id.  [default: episode, if there]")
@_column("terminated", "True if the action ended the episode for good.  [default: terminated, if there]")
@_column("truncated", "True in the last row of an episode that was cut off.  [default: truncated, if there]")
@_column("time", "Orders the rows and shows outages; DATE,TIME for two columns, or none.  [default: found]")
@_column("hidden", "Report how well RNRR's state tells these columns, which it never sees.", "COL,COL")
@click.option(
    "--reward-fn", metavar="FILE.py:F", help="Compute rewards as F(observation, action, next_observation)."
)
@click.option(
    "--decimal", type=click.Choice(["point", "comma"]), help="The decimal mark, if the numbers leave it open."
)
@options.actions
@click.option("--preset", metavar="paper", help="The paper's architecture instead of the default.")
@options.seed
@options.settings
@options.config
@options.overwrite
@options.env_args
@options.link
@options.as_json
def command(
    log_path: Path,
    out: Path | None,
    algo: str,
    env: str | None,
    reward_fn: str | None,
    decimal: str | None,
    actions: list[Any] | None,
    preset: str | None,
    seed: int | None,
    settings: dict[str, Any],
    config: Path | None,
    overwrite: bool,
    env_args: dict[str, Any],
    link: dict[str, Any],
    as_json: bool,
    **columns: str | None,
) -> None:
    """Learn a policy from a log, with no environment to try it on.

    LOG is CSV or Parquet with a row a time step: the observation, the action then taken, and the reward that
    followed. Column names may be in any letter case.
    """
    from stepwire.core.actions import BINS
    from stepwire.core.settings import Settings
    from stepwire.learners import registry
    from stepwire.logs.columns import ColumnNames
    from stepwire.logs.reader import read_log
    from stepwire.logs.target import Target
    from stepwire.run.choice import read_settings
    from stepwire.run.fitting import agent_for, save_fit, target_of
    from stepwire.store.config import RunConfig
    from stepwire.store.folder import RunFolder

    if reward_fn and columns["reward"]:
        raise UsageError("Give either --reward or --reward-fn, not both.")
    if columns["hidden"] and algo != "rnrr":
        raise UsageError("--hidden is compared with an internal state, so it needs --algo rnrr.")
    if env_args and not env:
        raise UsageError("--env-arg needs --env.")
    RunFolder.check_free(out, overwrite)
    keywords = {"seed": 0} | read_settings(config, settings) | options.given(seed=seed, preset=preset)
    bins = Settings.resolve(None, options.given(action_bins=keywords.get("action_bins"))).action_bins
    target = replace(
        target_of(env, env_args, link) if env else Target(), actions=actions, action_bins=bins or BINS
    )
    mark = {"point": ".", "comma": ",", None: None}[decimal]
    log = read_log(log_path, ColumnNames(**columns), target, _reward_function(reward_fn), mark)
    for note in log.notes:
        output.note(note)

    learner: Any = registry.learner(algo)
    agent = agent_for(learner, log, target, keywords)
    began = time.perf_counter()
    history = _fit_with_bar(agent, log)
    seconds = time.perf_counter() - began
    with RunFolder.create(out, RunConfig.of(agent, env=env, env_args=env_args), overwrite) as folder:
        result = save_fit(folder, agent, log, log_path, history)
    output.show_result(
        result | {"fit_seconds": seconds, "run": str(folder.path)},
        as_json,
        f"Fitted {algo} to {agent.steps:,} steps in {seconds:.1f} s. TD error: {result['td_error']:.3g}",
        *(
            f"Correlation of the internal state with {name}: {value:.4f}"
            for name, value in result.get("correlations", {}).items()
        ),
        f"Saved in {folder.path}",
    )


def _reward_function(spec: str | None) -> Any:
    from stepwire_envserver.loading import load_object

    function = spec and load_object(spec)
    if spec and not callable(function):
        raise UsageError(f"{spec} is not a function. Name one of (observation, action, next_observation).")
    return function or None


def _fit_with_bar(agent: "NRR", log: "Log") -> "list[FitProgress]":
    from rich.console import Console
    from rich.progress import Progress

    history = []
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Fitting", total=None)

        def advance(progress: "FitProgress") -> None:
            history.append(progress)
            bar.update(task, completed=progress.update, total=progress.updates)

        agent.fit_steps(log.steps, advance, log.actions.labels)
    return history

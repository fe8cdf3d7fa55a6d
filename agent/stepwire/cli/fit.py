"""`stepwire fit`."""

from pathlib import Path
from typing import Any

import click

from stepwire.cli import options, output
from stepwire.cli.log_options import LogOptions, log_options

POLICIES = {
    "imitation": "the logged controller, imitated",
    "tracker": "a least-squares tracker",
    "nrr": "NRR",
    "rnrr": "RNRR",
}


@click.command("fit")
@click.argument("paths", metavar="LOG...", type=options.PATH, nargs=-1, required=True)
@options.out_run
@click.option(
    "--algo",
    type=click.Choice(list(POLICIES), case_sensitive=False),
    help="The kind of policy to try. The logged controller is imitated unless that is shown to be better."
    "  [default: it chooses]",
)
@click.option("--env", metavar="ENV", help="Take spaces, names and tracks from here. It is never stepped.")
@log_options
@options.actions
@options.track
@options.limit
@options.max_move
@click.option("--preset", metavar="paper", help="The paper's architecture instead of the default.")
@options.seed
@options.settings
@options.config
@options.overwrite
@options.env_args
@options.link
@options.as_json
def command(
    paths: tuple[Path, ...],
    reading: LogOptions,
    preset: str | None,
    seed: int | None,
    settings: dict[str, Any],
    config: Path | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Learn a policy from a log, with no environment to try it on.

    It strays from what the log did only as far as the log supports, and says how much it is likely to gain.
    LOG has a row a time step: the observation, the action then taken, and the reward that followed.
    """
    from rich.console import Console
    from rich.progress import Progress

    from stepwire.run.choice import read_settings
    from stepwire.run.fitting import FitOptions, fit_run

    keywords = read_settings(config, settings) | options.given(seed=seed, preset=preset)
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Fitting", total=None)
        result = fit_run(
            reading.request(paths),
            FitOptions(keywords=keywords, **given),
            output.note,
            lambda progress: bar.update(task, completed=progress.update, total=progress.updates),
        )
    lines = _findings(result)
    for line in lines if as_json else ():
        output.note(line)
    output.show_result(result, as_json, *lines, f"Saved in {result['run']}")


def _findings(result: dict[str, Any]) -> list[str]:
    lines = [f"The policy is {POLICIES[result['algo']]}. It took {result['fit_seconds']:.1f} s."]
    if doubt := result["only_imitates"]:
        lines.append(f"The log cannot tell of a better one, since {doubt}.")
    if result["gain"] is None:
        lines.append(f"The log cannot tell what it gains, since {result['cannot_tell']}.")
    else:
        low, high = result["gain_interval"]
        verdict = "better than" if low > 0 else "worse than" if high < 0 else "not shown to differ from"
        lines.append(
            f"It is {verdict} the log: {result['gain']:+.3g} a step, from {low:+.3g} to {high:+.3g}, "
            f"where the log earned {result['log_reward']:.3g}."
        )
    correlations = result.get("correlations", {}).items()
    return lines + [
        f"Correlation of the internal state with {name}: {value:.4f}" for name, value in correlations
    ]

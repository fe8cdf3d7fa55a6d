"""`stepwire eval`."""

import statistics
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from stepwire.cli import options, output
from stepwire_protocol.errors import UsageError


@click.command("eval")
@options.stored
@click.argument("env", required=False)
@click.option("--episodes", type=options.POSITIVE, metavar="N", help="How many to play.  [default: 10]")
@options.seed
@options.episode_cap
@options.limit
@click.option("--render", is_flag=True, help="Show the episodes in a window.")
@click.option("--video", type=options.PATH, metavar="FILE.gif", help="Write the episodes as a GIF.")
@options.env_args
@options.link
@options.as_json
def command(
    stored: Any,
    env: str | None,
    render: bool,
    video: Path | None,
    env_args: dict[str, Any],
    link: dict[str, Any],
    as_json: bool,
    **playing: Any,
) -> None:
    """Play greedy episodes with a run's agent.

    RUN is a run folder or a checkpoint file. ENV may be left out if the run's is a built-in task or a
    Gymnasium id. RUN may also be a controller, as file.py:Name. A --baseline plays the same episodes.
    """
    from stepwire.run.api import evaluate
    from stepwire.run.setup import opened

    with ExitStack() as stack:
        agent, remote = opened(stored, env, env_args, link, "eval", stack, rendered=bool(render or video))
        playing |= {"limit": playing["limit"] or None, "baseline": stored.baseline}
        played = _filmed(remote, render, video, stack) if render or video else remote
        result = evaluate(agent, played, **options.given(**playing))
    returns = result["returns"]
    length = statistics.fmean(result["lengths"])
    over = f"{len(returns):,} episodes (from {min(returns):.6g} to {max(returns):.6g})"
    output.show_result(
        result,
        as_json,
        f"Mean return {result['mean_return']:.6g} over {over if returns[1:] else 'one episode'}, "
        f"mean length {length:.6g}.",
        *_beside_the_baseline(result),
        *([f"Wrote {video}"] if video else []),
    )


def _beside_the_baseline(result: Any) -> Iterator[str]:
    if "gain" in result:
        interval = result["gain_interval"]
        between = f", with 95% between {interval[0]:.4g} and {interval[1]:.4g}" if interval else ""
        yield f"The baseline's is {result['baseline_return']:.6g}. The gain is {result['gain']:.4g}{between}."
    for name, words in (("travel", "Actuator travel an episode"), ("violations", "Steps beyond a limit")):
        if name in result:
            beside = f", and the baseline's {result[f'baseline_{name}']:.6g}" if "gain" in result else ""
            yield f"{words}: {result[name]:.6g}{beside}."


def _filmed(remote: Any, render: bool, video: Path | None, stack: ExitStack) -> Any:
    from stepwire.pictures.frames import GifWriter, Viewer
    from stepwire.run.filming import Filmed

    if not remote.hello.rendering:
        raise UsageError(
            "The simulator does not render. Start it with render_mode=rgb_array, if it has that."
        )
    fps = remote.hello.render_fps or 30
    sinks = [stack.enter_context(GifWriter(video, fps)).add] if video else []
    if render:
        sinks.append(stack.enter_context(Viewer(fps)).add)
    return Filmed(remote, sinks)

import sys
from collections import Counter
from dataclasses import asdict
from typing import Any

import click

from stepwire.cli import options, output


@click.command()
@click.argument("env")
@click.option("--steps", type=options.POSITIVE, default=2000, show_default=True, help="Random steps to play.")
@options.env_args
@options.link
@options.as_json
def command(env: str, steps: int, env_args: dict[str, Any], link: dict[str, Any], as_json: bool) -> None:
    """Check that a simulator keeps to the protocol, and time its steps.

    This plays random actions and sends bad requests, so do not point it at a real plant.
    """
    from stepwire.check import check

    report = check(env, steps, env_args=env_args, **link)
    lines = []
    for verdict in report.checks:
        label = verdict.status.upper() if verdict.status in ("fail", "warn") else verdict.status
        lines.append(f"{label}  {verdict.name:19}{verdict.detail if label == 'skip' else verdict.rule}")
        if label.isupper():
            lines.append(f"{'':6}{verdict.detail}")
    if report.steps:
        lines.append(
            f"A step over ZeroMQ took {report.latency_p50_us:,.0f} µs (median) and "
            f"{report.latency_p99_us:,.0f} µs (99th percentile), over {report.steps:,} steps."
        )
    counts = Counter(verdict.status for verdict in report.checks)
    lines.append(
        f"{counts['pass']} passed, {counts['fail']} failed, {counts['warn']} warned, "
        f"{counts['skip']} skipped."
    )
    output.show_result(asdict(report), as_json, *lines)
    if not report.passed:
        sys.exit(1)

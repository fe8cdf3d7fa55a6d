"""`stepwire keygen`."""

from pathlib import Path

import click

from stepwire.cli import options, output


@click.command()
@click.argument("folder", metavar="DIR", type=options.PATH)
@options.as_json
def command(folder: Path, as_json: bool) -> None:
    """Make the CURVE keys that a link between hosts needs."""
    from stepwire_protocol import keys

    keys.generate(folder)
    binding, dialling = ["server.secret", keys.ALLOWED], ["server.public", "client.public", "client.secret"]
    output.show_result(
        {"keys": folder, "binding_side": binding, "dialling_side": dialling},
        as_json,
        f"Wrote keys to {folder}. Pass --keys DIR on both sides.",
        f"The side that binds needs {' and '.join(binding)}.",
        f"The side that dials needs {', '.join(dialling)}.",
    )

"""The child that an agent launches. It reads what to serve from standard input, and dials the agent."""

import logging
import sys
from functools import partial

import msgpack

from stepwire_envserver.group import Group
from stepwire_envserver.loading import make_env
from stepwire_envserver.serving import exit_on_sigterm, serve
from stepwire_protocol.errors import StepwireError, printable


def main() -> None:
    order = msgpack.unpackb(sys.stdin.buffer.read(), strict_map_key=False)
    sys.path.extend(folder for folder in order["path"] if folder not in sys.path)
    logging.getLogger("stepwire").setLevel(logging.ERROR)  # The agent reports faults itself.
    exit_on_sigterm()
    try:
        make = partial(make_env, order["env"], order["env_args"])
        serve(Group([make() for _ in range(order["copies"])]) if order["copies"] > 1 else make())
    except StepwireError as error:
        print(f"\n{printable(str(error))}", file=sys.stderr)
        sys.exit(error.exit_code)


if __name__ == "__main__":
    main()

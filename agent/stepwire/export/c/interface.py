"""The names and types that a program sees, and the header that documents them."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from stepwire.core.rows import RowLayout
from stepwire.export.c.checks import CODES, observed_mask
from stepwire.export.c.graph import DOUBLE, FLOAT
from stepwire.export.c.notation import comment, inert
from stepwire.export.frozen import LARGEST_OFFSET, FrozenPolicy
from stepwire_protocol.errors import UsageError, printable

MARK = "Written by stepwire export, which may replace it."
STANDARD_HEADERS = """
    assert complex ctype errno features fenv float inttypes iso646 limits locale math setjmp signal stdarg
    stdbool stddef stdint stdio stdlib string tgmath time wchar wctype
"""
MOST_LISTED = 1000


def prefix_of(path: Path) -> str:
    if path.suffix != ".c" or not re.fullmatch(r"[\w .+-]{1,100}", path.stem, re.ASCII):
        raise UsageError(
            f"{printable(path.name)} cannot name a C file and its functions. Use ASCII letters, digits "
            "and _, and end with .c, as in policy.c."
        )
    if path.stem.lower() in STANDARD_HEADERS.split():
        raise UsageError(f"{path.stem}.h would hide C's own header. Choose another name, such as policy.c.")
    words = re.sub(r"\W", "_", path.stem)
    return words if words[0].isalpha() else f"policy_{words.lstrip('_')}".rstrip("_")


class Interface:
    def __init__(self, policy: FrozenPolicy, prefix: str) -> None:
        self.policy, self.prefix, self.macro = policy, prefix, prefix.upper()
        own = policy.actions.layout
        sizes = np.maximum(np.abs(own.low), np.abs(own.high))
        coarse = sizes > np.where(
            own.whole, 2**24, LARGEST_OFFSET * np.where(own.high > own.low, own.high - own.low, np.inf)
        )
        self.action_type = DOUBLE if own.dtype == np.float64 and coarse.any() else FLOAT
        self.has_doubles = policy.needs_doubles or self.action_type == DOUBLE
        """Whether there is a second function, which takes and gives doubles."""
        self.number = DOUBLE if self.has_doubles else FLOAT
        self.memory_type = DOUBLE if self.has_doubles or policy.guard else FLOAT

    def signature(self, number: str) -> str:
        head = f"int {self.prefix}_act{'_double' * (number == DOUBLE)}("
        return (
            f"{head}{self.prefix}_state *state, const {number} observation[{self.macro}_OBSERVATIONS],\n"
            f"{' ' * len(head)}{number} action[{self.macro}_ACTIONS])"
        )

    def fields(self) -> Iterator[tuple[str, str, int, str, list[str]]]:
        """Type, name, length, value after a reset, and description."""
        policy, actions = self.policy, self.policy.actions
        if policy.has_baseline:
            about = "Input: the baseline's action for this observation. Set it before every call."
            yield self.action_type, "baseline_action", actions.layout.size, "NAN", [about]
        if actions.mask_size:
            about = "Input: the environment's mask, flat: 0 forbids. It holds until you change it."
            also = ["The mask in the observation counts too, so this may stay all ones."] * bool(
                observed_mask(policy)
            )
            yield "unsigned char", "action_mask", actions.mask_size, "1", [about, *also]
        if policy.state_size:
            about = "Past readings and actions. Leave it alone. It assumes that each action was applied."
            yield self.memory_type, "memory", policy.state_size, "0", [about]

    def header(self, costs: str) -> str:
        policy, prefix, macro, agent = self.policy, self.prefix, self.macro, self.policy.agent
        learned = f"What {inert(agent.algo)} learned from {agent.steps:,} steps"
        opening = [
            MARK,
            "",
            f"{'A guarded policy' if policy.guard else learned}, in C99 with libm.",
            costs,
            *self._guard(),
            "",
            f"  {prefix}_state state;",
            f"  float observation[{macro}_OBSERVATIONS], action[{macro}_ACTIONS];",
            f"  {prefix}_reset(&state);    at each episode's start",
            f"  refused = {prefix}_act(&state, observation, action);    at each step, at the trained period",
        ]
        fields = [
            f"{comment(*about, indent='    ')}\n    {type_} {name}[{size}];"
            for type_, name, size, _, about in self.fields()
        ] or ["    char unused; /* This policy remembers nothing, and C has no empty struct. */"]
        acts = comment(
            "Chooses the action for this observation, and returns 0. Otherwise it returns one of the codes "
            "above, and has changed neither the state nor the action: take your own safe action then."
        )
        doubles = comment(
            "The same with doubles. Prefer it: a float's seven digits may be too few for this plant."
        )
        parts = [
            comment(*opening),
            f"#ifndef {macro}_H_INCLUDED\n#define {macro}_H_INCLUDED",
            '#ifdef __cplusplus\nextern "C" {\n#endif',
            comment(
                "An observation, in the sensors' own units:", *_columns(policy.layout, agent.sensor_labels())
            )
            + f"\n#define {macro}_OBSERVATIONS {policy.layout.size}",
            comment(
                "An action, in the actuators' own units:",
                *_columns(policy.actions.layout, policy.actions.names()),
                *self._words(),
            )
            + f"\n#define {macro}_ACTIONS {policy.actions.layout.size}",
            "\n".join(
                f"{comment(about)}\n#define {macro}_{code} {number}"
                for number, (code, about) in enumerate(CODES.items(), 1)
            ),
            "/* All that is kept between calls. Each plant needs its own. */\ntypedef struct {\n"
            + "\n".join(fields)
            + f"\n}} {prefix}_state;",
            "/* Begins an episode. It sets every field, so call it before you set any. */\n"
            f"void {prefix}_reset({prefix}_state *state);",
            f"{acts}\n{self.signature(FLOAT)};",
            *[f"{doubles}\n{self.signature(DOUBLE)};"] * self.has_doubles,
            "#ifdef __cplusplus\n}\n#endif\n\n#endif",
        ]
        return "\n\n".join(parts) + "\n"

    def _guard(self) -> Iterator[str]:
        if not (guard := self.policy.guard):
            return
        wishes = guard.aims.wishes
        yield from ["", "It includes the guard:"]
        if control := guard.in_control():
            yield f"  in control: {inert(control['controller'])}"
        yield from (f"  track {inert(each)}" for each in wishes.track)
        unforecast = " (NOT ENFORCED: no forecast of it has been learned)" * (guard.referee.forecast is None)
        yield from (f"  limit {inert(each)}{unforecast}" for each in wishes.limit)
        for name, share in (("max-move", wishes.max_move), ("authority", wishes.authority)):
            if share is not None:
                yield f"  {name} {100 * share:g}% of the range"

    def _words(self) -> list[str]:
        words, table = self.policy.agent.action_names or [], self.policy.actions.table
        return [f"  {row[0]:g} stands for {inert(word)}" for row, word in zip(table, words, strict=False)]


def _columns(layout: RowLayout, names: Sequence[str]) -> Iterator[str]:
    for j, name in enumerate(names[:MOST_LISTED]):
        low, high = (str(layout.dtype.type(each[j])).removesuffix(".0") for each in (layout.low, layout.high))
        bounds = f", from {low} to {high}" if np.isfinite([layout.low[j], layout.high[j]]).any() else ""
        yield f"  [{j}] {inert(name)}{', a whole number' * bool(layout.whole[j])}{bounds}"
    if len(names) > MOST_LISTED:
        yield f"  and so on, to [{len(names) - 1}] {inert(names[-1])}"

"""Pictures of the built-in tasks. Imported at the first `render`, so that training does not load Pillow."""

from collections.abc import Sequence
from math import copysign, cos, sin

import numpy as np
from PIL import Image, ImageDraw

from stepwire_envserver.tasks.base import Frame

PAPER, INK, AGENT, WATER, FOAM = "#fafafa", "#37474f", "#ef8a17", "#bbdefb", "#1565c0"
CELL_COLOURS = {".": PAPER, "#": INK, "+": "#66bb6a", "-": "#e57373"}


def draw_grid(rows: Sequence[str], row: int, column: int) -> Frame:
    side = max(1, min(48, 768 // max(len(rows), len(rows[0]))))
    image, pen = _canvas(side * len(rows[0]) + 1, side * len(rows) + 1)
    for y, marks in enumerate(rows):
        for x, mark in enumerate(marks):
            box = (x * side, y * side, (x + 1) * side, (y + 1) * side)
            pen.rectangle(box, CELL_COLOURS[mark], "#cfd8dc" if side > 4 else None)
            if mark in "+-":
                pen.text(((x + 0.5) * side, (y + 0.5) * side), mark, INK, anchor="mm", font_size=side)
    pen.circle(((column + 0.5) * side, (row + 0.5) * side), side * 0.3, AGENT)
    return np.array(image)


def draw_pendulum(angle: float, push: float) -> Frame:
    image, pen = _canvas(320, 200)
    x, y, length = 160, 150, 130
    pen.line((0, y + 26, 320, y + 26), INK, 2)
    pen.rounded_rectangle((x - 36, y - 4, x + 36, y + 24), 5, INK)
    pen.line((x, y, x + length * sin(angle), y - length * cos(angle)), AGENT, 8)
    pen.circle((x, y), 6, PAPER)
    _arrow(pen, x - copysign(40, push) - push, y + 10, push)
    return np.array(image)


def draw_river(along: float, across: float, currents: Sequence[float]) -> Frame:
    """The canoe's place is in fractions of the river; each current is one lane's."""
    bank, edge, height = 24, 424, 40 * max(3, len(currents))
    image, pen = _canvas(edge + 40, height)
    pen.rectangle((0, 0, edge, height), WATER)
    for x in range(edge, edge + 40, 8):
        pen.rectangle((x, 0, x + 4, height), FOAM)
    for lane, current in enumerate(currents):
        for x in range(80, edge, 120):
            _arrow(pen, x, (lane + 0.2) * height / len(currents), 16 * current)
    _canoe(pen, bank + along * (edge - bank), across * height)
    return np.array(image)


def draw_gauges(shares: dict[str, float]) -> Frame:
    image, pen = _canvas(320, 40 * len(shares))
    for row, (name, share) in enumerate(shares.items()):
        pen.rectangle((0, 40 * row + 6, 320 * min(max(share, 0), 1), 40 * row + 34), WATER)
        pen.text((8, 40 * row + 20), name, INK, anchor="lm", font_size=14)
    return np.array(image)


def _canoe(pen: ImageDraw.ImageDraw, x: float, y: float) -> None:
    pen.polygon((x - 22, y, x - 9, y - 7, x + 9, y - 7, x + 22, y, x + 9, y + 7, x - 9, y + 7), AGENT, INK)


def _canvas(width: int, height: int) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    image = Image.new("RGB", (width, height), PAPER)
    return image, ImageDraw.Draw(image)


def _arrow(pen: ImageDraw.ImageDraw, x: float, y: float, length: float) -> None:
    if length:
        tip, barb = x + length, x + length - copysign(8, length)
        pen.line((x, y, barb, y), FOAM, 3)
        pen.polygon((tip, y, barb, y - 5, barb, y + 5), FOAM)

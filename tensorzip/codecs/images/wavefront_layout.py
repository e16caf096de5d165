"""Pictures as a wavefront (Lamport, 1974): 32 rows at a time, each in a lane and two columns behind the row above.

A sheet holds a plane with one line for each step of the wave, so a neighbour of all 32 samples is a single load. A lane
that ends a row goes on with the one 32 further down, and idles for a few steps between them.
"""

import numpy as np

from tensorzip.kernels.decorators import inline, interpreted, routine
from tensorzip.kernels.language import Pointer, Vector, constants, fill, load, store, where

ROWS, LAG = 32, 2
PITCH = ROWS + 4  # A line also has the two rows above the wave, and the one below.
NORTH, WEST = -LAG * PITCH - 1, -PITCH
_LEFT_MARGIN, _MARGINS = 2, 3
_LINES_BEFORE, _LINES_AFTER = 8, 24
_LANE_NUMBERS = np.arange(ROWS, dtype=np.int16)


def sizes(height: int, width: int) -> tuple[int, int, int]:
    """The steps that a plane takes, and the elements of a sheet and of a schedule."""
    steps = interpreted(step_count)(height, max(width + _MARGINS, LAG * ROWS))
    return steps, (_LINES_BEFORE + steps + _LINES_AFTER) * PITCH, 2 * (steps // 2 + ROWS + 1)


@inline
def period_of(width: int) -> int:
    """The steps from a row to its lane's next. By then the row above that must be under way."""
    return max(width + _MARGINS, LAG * ROWS)


@inline
def step_count(height: int, period: int) -> int:
    return ((height - 1) // ROWS + 1) * period + (height - 1) % ROWS * LAG


@inline
def first_line(sheet: Pointer) -> Pointer:
    return sheet + (_LINES_BEFORE * PITCH + 2)


@inline
def place(y: int, x: int, width: int) -> int:
    """A sample's offset from the first line."""
    return (y // ROWS * period_of(width) + y % ROWS * LAG + _LEFT_MARGIN + x) * PITCH + y % ROWS


@routine
def clear_ends(sheet: Pointer) -> None:
    fill(sheet[: _LINES_BEFORE * PITCH], 0)
    fill(sheet + (len(sheet) - _LINES_AFTER * PITCH), 0)


@routine
def plan(height: int, width: int, schedule: Pointer) -> None:
    """For each step of the first lane, the rows of its band; or 0 to the right of them, and -1 to the left.

    Even steps and odd ones are apart and run backwards, so that those of the lanes that lag come next.
    """
    half, period = len(schedule) // 2, period_of(width)
    fill(schedule, 0xFF)
    for top in range(0, height, ROWS):
        for column in range(_LEFT_MARGIN, period):
            step = top // ROWS * period + column
            rows = min(height - top, ROWS) if column < _LEFT_MARGIN + width else 0
            schedule[(step & 1) * half + half - ROWS - (step >> 1)] = rows


@inline
def duties(schedule: Pointer, step: int) -> Vector:
    half = len(schedule) >> 1
    return load(schedule + ((step & 1) * half + half - ROWS - (step >> 1)), ROWS)


@inline
def is_busy(duty: Vector) -> Vector:
    return duty > load(constants(_LANE_NUMBERS), ROWS)


@inline
def write_line(line: Pointer, samples: Vector, duty: Vector, step: int, width: int) -> None:
    """Idle lanes repeat a neighbour, which gives the plane its margins."""
    margin = where(duty == 0, load(line + WEST, ROWS), load(line + (NORTH + PITCH), ROWS))
    store(line, where(is_busy(duty), samples, margin))
    line[ROWS], band_above = line[ROWS - 1], line + (LAG * ROWS - period_of(width)) * PITCH
    if step < _LEFT_MARGIN + width:  # The first row has nothing above it but its own past.
        line[-1] = line[-2] = line[0]
    else:
        line[-1], line[-2], band_above[ROWS] = band_above[ROWS - 1], band_above[ROWS - 2], line[0]

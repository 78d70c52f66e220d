"""A picture of what the policy sees."""

import io

import numpy as np
from PIL import Image

from lit_tennis.experience.replay.buffer import Replay

MOMENTS, SIDE = 8, 128


def sight_png(replay: Replay) -> bytes | None:
    """A line for each picture, as it is stored, at some recent moments. There is none if the task has no pictures."""
    steps, lines = replay.steps, []
    if not any(part.picture for part in steps.parts.values()) or not len(recent := steps.newest(1000)):
        return None
    stored = steps.read(recent[np.linspace(0, len(recent) - 1, MOMENTS, dtype=int)])["observation"]
    for name, part in steps.parts.items():
        if part.picture:
            planes = stored[name][:, 0].view(MOMENTS, *part.picture).numpy()
            if planes.dtype != np.uint8:  # from the least value to the largest
                planes = np.uint8(255 * (planes - planes.min()) / (np.ptp(planes) or 1))
            colours = planes[:, [-3, -2, -1] if part.picture[0] % 3 == 0 else [-1] * 3]  # of a stack, the last
            line = Image.fromarray(np.concatenate(colours.transpose(0, 2, 3, 1), 1))
            size = MOMENTS * SIDE, SIDE * line.height // part.picture[2]
            lines.append(np.asarray(line.resize(size, Image.Resampling.NEAREST)))
    Image.fromarray(np.concatenate(lines)).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()

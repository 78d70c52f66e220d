"""Everything that one court remembers, as a numpy record that the kernel changes in place.

Positions are in the world frame: x along the court with the net at 0, and y up.
"""

from typing import Any, TypeAlias

import numpy as np

# Bodies. A racket's index is its agent's. SCENERY stands for whatever cannot move, and stays at rest.
RIGHT, LEFT, BALL, SCENERY = range(4)
NOBODY = -1

FRAME_SIZE = 8
OBSERVATION_SIZE = 3 * FRAME_SIZE
MAX_CONTACTS = 11  # the ball on two rackets and five boxes; each racket on its floor and its wall

BODY = np.dtype([("x", "f8"), ("y", "f8"), ("vx", "f8"), ("vy", "f8")], align=True)

CONTACT = np.dtype(
    [
        ("body", "i8"),
        ("other", "i8"),
        ("nx", "f8"),  # the normal points from `other` to `body`
        ("ny", "f8"),
        ("move_speed", "f8"),  # the least separating speed during the move
        ("exit_speed", "f8"),  # and after it
        ("impulse", "f8"),
    ],
    align=True,
)

COURT = np.dtype(
    [
        ("bodies", BODY, (4,)),
        ("random", "i8", (4,)),
        ("rewards", "f4", (2,)),
        ("stacks", "f4", (2, OBSERVATION_SIZE)),
        ("steps", "i8"),
        ("last_hitter", "i8"),
        ("touching", "i8"),  # one bit for each collider that the ball touched on the last tick
        ("over_net", "?"),
        ("fault", "?"),
        ("launched", "?"),  # whether the first reset has happened
    ],
    align=True,
)

# numba gives records attribute access, which numpy's own types cannot express.
Body: TypeAlias = Any
Court: TypeAlias = Any
Contacts: TypeAlias = Any

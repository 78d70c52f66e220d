"""Finding contacts and pushing bodies apart, as the build's physics engine does. Nothing has friction."""

from numba import njit

from lit_tennis.tennis import geometry
from lit_tennis.tennis.state import BALL, LEFT, RIGHT, SCENERY, Contacts, Court

TICK = 0.02
CONTACT_GAP = 0.02
BOUNCE_THRESHOLD = 2.0
GAP_CLOSED_PER_TICK = 0.8
SWEEPS = 12
INVERSE_MASS = (1 / 4, 1 / 4, 1 / 0.75, 0.0)  # by body

# What the ball can touch, in the order in which the rules hear of it. The rackets, RIGHT and LEFT, come first.
LEFT_WALL, RIGHT_WALL, NET, LEFT_FLOOR, RIGHT_FLOOR = range(2, 7)
BOXES = (geometry.LEFT_WALL, geometry.RIGHT_WALL, geometry.NET, geometry.LEFT_FLOOR, geometry.RIGHT_FLOOR)
COLLIDERS = 2 + len(BOXES)
# Between the walls and above the net, which is nearly always, the ball can touch none of the boxes.
OPEN_AIR_X = geometry.WALL_X - 2 * geometry.BALL_RADIUS
OPEN_AIR_Y = geometry.NET.y + geometry.NET.half_height + 2 * geometry.BALL_RADIUS


@njit(inline="always")
def find_contacts(court: Court, contacts: Contacts) -> tuple[int, int]:
    """Fill `contacts`. Return their number, and a bit for each collider that the ball touches."""
    count = touching = 0
    ball = court.bodies[BALL]
    for collider in range(COLLIDERS):
        if collider < LEFT_WALL:
            gap, nx, ny = geometry.ball_to_racket(ball, court.bodies[collider], collider)
        elif abs(ball.x) < OPEN_AIR_X and ball.y > OPEN_AIR_Y:
            break
        else:
            gap, nx, ny = geometry.ball_to_box(ball.x, ball.y, BOXES[collider - LEFT_WALL])
        if gap < CONTACT_GAP:
            _describe(court, contacts[count], BALL, collider if collider < LEFT_WALL else SCENERY, gap, nx, ny)
            count += 1
            touching |= 1 << collider

    for side in (RIGHT, LEFT):
        racket, inwards = court.bodies[side], geometry.mirror(side)
        floor = (racket.y - geometry.RACKET_BELOW - geometry.FLOOR_Y, 0.0, 1.0)
        wall = (inwards * racket.x - geometry.RACKET_BEHIND + geometry.WALL_X, inwards, 0.0)
        for gap, nx, ny in (floor, wall):
            if gap < CONTACT_GAP:
                _describe(court, contacts[count], side, SCENERY, gap, nx, ny)
                count += 1
    return count, touching


@njit(inline="always")
def push_apart(court: Court, contacts: Contacts, count: int, moving: bool) -> None:
    """Raise each separating speed to its target, by sweeps of impulses whose running totals only ever push."""
    for _ in range(SWEEPS):
        largest_change = 0.0
        for index in range(count):
            contact = contacts[index]
            target = contact.move_speed if moving else contact.exit_speed
            body_share, other_share = INVERSE_MASS[contact.body], INVERSE_MASS[contact.other]
            change = max((target - _separating_speed(court, contact)) / (body_share + other_share), -contact.impulse)
            contact.impulse += change
            body, other = court.bodies[contact.body], court.bodies[contact.other]
            body.vx += change * body_share * contact.nx
            body.vy += change * body_share * contact.ny
            other.vx -= change * other_share * contact.nx
            other.vy -= change * other_share * contact.ny
            largest_change = max(largest_change, abs(change))
        if largest_change < 1e-12:
            break


@njit
def _describe(court: Court, contact: Contacts, body: int, other: int, gap: float, nx: float, ny: float) -> None:
    contact.body, contact.other, contact.nx, contact.ny, contact.impulse = body, other, nx, ny, 0.0
    approach = -_separating_speed(court, contact)
    if body == BALL and approach > max(BOUNCE_THRESHOLD, gap / TICK):
        contact.move_speed = contact.exit_speed = approach  # perfectly elastic, with no correction of the overlap
    else:
        contact.move_speed = -GAP_CLOSED_PER_TICK * gap / TICK
        contact.exit_speed = min(contact.move_speed, 0.0)  # leaving an overlap adds no speed


@njit
def _separating_speed(court: Court, contact: Contacts) -> float:
    body, other = court.bodies[contact.body], court.bodies[contact.other]
    return (body.vx - other.vx) * contact.nx + (body.vy - other.vy) * contact.ny

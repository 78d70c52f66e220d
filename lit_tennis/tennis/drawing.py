"""Pictures of a court, drawn from what the two agents observe."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from lit_tennis.tennis import geometry
from lit_tennis.tennis.observation import BALL_X, BALL_Y, NEWEST, RACKET_X, RACKET_Y
from lit_tennis.tennis.state import LEFT, RIGHT

WIDTH, HEIGHT = 640, 288
PIXELS_PER_UNIT = 25
TOP_Y = 7.5
OVERSAMPLING = 2  # Pillow draws hard edges, so draw large and shrink
SKY, GROUND, LINES, BALL = "#f4f6f8", "#3f8f5f", "#39424e", "#d9b600"
RED, BLUE = "#d1495b", "#2e6fba"


def draw_court(observation: np.ndarray, returns: np.ndarray, red: int = RIGHT, is_duel: bool = False) -> Image.Image:
    """`observation` is one court's, [2, 24], and `returns` its agents' sums of reward, or in a duel their points."""
    image = Image.new("RGB", (WIDTH * OVERSAMPLING, HEIGHT * OVERSAMPLING), SKY)
    draw = ImageDraw.Draw(image)
    draw.rectangle((*_pixel(-13, geometry.FLOOR_Y), *image.size), GROUND)
    for box in (geometry.LEFT_WALL, geometry.RIGHT_WALL, geometry.NET):
        top_left = _pixel(box.x - box.half_width, box.y + box.half_height)
        draw.rectangle((*top_left, *_pixel(box.x + box.half_width, geometry.FLOOR_Y)), LINES)

    frames, racket = observation[:, NEWEST:], geometry.RACKET
    font = ImageFont.load_default(15 * OVERSAMPLING)
    for side, mirror in ((LEFT, 1), (RIGHT, -1)):
        corners, colour = [], RED if side == red else BLUE
        for forwards, sideways in ((1, 1), (1, -1), (-1, -1), (-1, 1)):
            across, along = racket.x + forwards * racket.half_width, sideways * racket.half_height
            x = frames[side, RACKET_X] + across * geometry.FACE_X - along * geometry.FACE_Y
            y = frames[side, RACKET_Y] + across * geometry.FACE_Y + along * geometry.FACE_X
            corners.append(_pixel(mirror * x, y))
        draw.polygon(corners, colour)
        draw.text(_pixel(-mirror * 10.8, 6.8), f"{returns[side]:.{0 if is_duel else 2}f}", colour, font, anchor="mm")
    draw.text(_pixel(0, 6.8), "points" if is_duel else f"score {returns.max():.2f}", LINES, font, anchor="mm")
    radius = geometry.BALL_RADIUS * PIXELS_PER_UNIT * OVERSAMPLING
    draw.circle(_pixel(frames[LEFT, BALL_X], frames[LEFT, BALL_Y]), radius, BALL)
    return image.reduce(OVERSAMPLING)


def _pixel(x: float, y: float) -> tuple[float, float]:
    return OVERSAMPLING * (WIDTH / 2 + PIXELS_PER_UNIT * float(x)), OVERSAMPLING * PIXELS_PER_UNIT * (TOP_Y - float(y))

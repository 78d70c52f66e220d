"""The duel's rules."""

import numpy as np
import pytest

from lit_tennis.tennis import Courts
from lit_tennis.tennis.duel import Duels
from lit_tennis.tennis.rules import STEP_LIMIT
from lit_tennis.tennis.scripted import scripted_player
from lit_tennis.tennis.state import BALL, LEFT, NOBODY, RIGHT

STILL = np.zeros((1, 2, 2))


def test_the_physics_are_those_of_the_faithful_game():
    duels, courts, rng = Duels(range(32)), Courts(range(32)), np.random.default_rng(0)
    seen, going, compared = courts.reset(), np.ones(32, bool), 0
    np.testing.assert_array_equal(duels.reset(), seen)
    for _ in range(STEP_LIMIT - 1):
        action = scripted_player(seen) + 0.05 * rng.normal(size=(32, 2, 2))
        ours, theirs = duels.step(action), courts.step(action)
        going &= ~(ours.terminated | theirs.terminated)
        np.testing.assert_array_equal(ours.observation[going], theirs.observation[going])
        seen, compared = theirs.observation, compared + going.sum()
    assert compared > 2000


@pytest.mark.parametrize("side", [RIGHT, LEFT])
@pytest.mark.parametrize(
    ("ball", "is_hit", "hitter_wins"),
    [
        ((1, 3, -9, 9), True, False),  # over the net and out, which the faithful game always blames on the left
        ((1, 1, -3, 0), True, True),  # not returned
        ((1, -2, -5, 0), True, False),  # into the net
        ((3, 0, 0, 0), True, False),  # on to its own floor
        ((3, 0, 0, 0), False, False),  # a serve that nobody touches
    ],
)
def test_who_wins_a_point(side, ball, is_hit, hitter_wins):
    duel, sign = Duels([0]), 1 if side == RIGHT else -1
    duel.reset()
    duel._courts["bodies"][0, BALL] = (sign * ball[0], ball[1], sign * ball[2], ball[3])
    duel._courts["last_hitter"] = side if is_hit else NOBODY
    while not (step := duel.step(STILL)).terminated[0]:
        assert not step.reward.any()
    assert step.reward[0, [side, 1 - side]].tolist() == ([1, -1] if hitter_wins else [-1, 1])


def test_a_ball_that_is_kept_on_one_side_loses_after_four_seconds():
    duel = Duels([0])
    duel.reset()
    for steps in range(1, 100):  # noqa: B007
        duel._courts["bodies"][0, BALL] = (-3, 5, 0, 0)
        if (step := duel.step(STILL)).terminated[0]:
            break
    assert (steps, step.reward[0, LEFT]) == (40, -1)


def test_an_endless_rally_is_a_draw_and_the_next_point_is_served():
    duel = Duels([0])
    duel.reset()
    for steps in range(STEP_LIMIT):
        duel._courts["bodies"][0, BALL] = (0.1, 4, -3, 0)
        step = duel.step(STILL)
        assert (step.truncated[0], step.terminated[0], step.reward.any()) == (steps == STEP_LIMIT - 1, False, False)
    assert step.observation[0, 0, 21] == duel.reset()[0, 0, 21] == 6


def test_a_fed_ball_flies_towards_the_net_from_its_hitters_side():
    duels = Duels(range(1000), feed_chance=0.75)
    seen = duels.reset()
    balls, is_fed = duels._courts["bodies"][:, BALL], duels._courts["last_hitter"] != NOBODY
    assert is_fed.mean() == pytest.approx(0.75, abs=0.04)
    np.testing.assert_array_equal(seen[~is_fed], Duels(range(1000)).reset()[~is_fed])
    np.testing.assert_allclose(seen[:, LEFT, 20], balls["x"], rtol=1e-6)
    assert (balls["x"] * balls["vx"] < 0)[is_fed].all()
    np.testing.assert_array_equal(duels._courts["last_hitter"][is_fed] == RIGHT, balls["x"][is_fed] > 0)
    assert (balls["x"][is_fed] > 0).mean() == pytest.approx(0.5, abs=0.05)

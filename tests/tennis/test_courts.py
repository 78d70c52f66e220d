import numpy as np
import pytest

from lit_tennis.tennis import Courts
from lit_tennis.tennis.scripted import scripted_player


def test_a_court_depends_on_its_seed_and_not_on_its_batch():
    rng, batch, alone = np.random.default_rng(0), Courts([5, 3, 9]), Courts([3])
    np.testing.assert_array_equal(batch.reset()[1], alone.reset()[0])
    for _ in range(500):
        actions, mask = rng.normal(size=(3, 2, 2)), rng.random(3) < 0.05
        for ours, theirs in zip(batch.step(actions), alone.step(actions[1:2]), strict=True):
            np.testing.assert_array_equal(ours[1], theirs[0])
        np.testing.assert_array_equal(batch.reset(mask)[1], alone.reset(mask[1:2])[0])


def test_arrays_have_their_types_and_are_not_overwritten():
    courts = Courts([0, 1])
    kept = [courts.reset(), *courts.step(np.ones((2, 2, 2)))]
    copies = [array.copy() for array in kept]
    for _ in range(30):
        courts.step(-np.ones((2, 2, 2)))
    assert [array.dtype for array in kept] == [np.float32] * 3 + [bool] * 2 + [np.float32]
    assert all(map(np.array_equal, kept, copies))


def test_the_final_observation_is_the_stack_before_a_restart():
    courts, rng = Courts(range(20)), np.random.default_rng(0)
    before, faults = courts.reset(), 0
    for _ in range(100):
        step = courts.step(rng.normal(size=(20, 2, 2)))
        np.testing.assert_array_equal(step.final_observation[..., :16], before[..., 8:])
        np.testing.assert_array_equal(step.final_observation[~step.terminated], step.observation[~step.terminated])
        assert not step.observation[step.terminated, :, :16].any()
        before, faults = step.observation, faults + step.terminated.sum()
    assert faults > 50


def test_a_rally_is_cut_off_at_step_1001():
    courts = Courts(range(8))
    observation, unbroken = courts.reset(), np.ones(8, bool)
    for number in range(1, 1002):
        step = courts.step(scripted_player(observation))
        observation, unbroken = step.observation, unbroken & ~step.terminated
        np.testing.assert_array_equal(step.truncated, unbroken & (number == 1001))
    assert unbroken.any()


@pytest.mark.parametrize("actions", [np.zeros((2, 2)), np.zeros((2, 2, 2)), [[[0, np.nan]] * 2], [[[np.inf, 0]] * 2]])
def test_wrong_actions_are_refused(actions):
    courts = Courts([0])
    courts.reset()
    with pytest.raises(ValueError, match="actions must"):
        courts.step(actions)


def test_other_misuse_is_refused():
    with pytest.raises(RuntimeError, match="reset"):
        Courts([0]).step(np.zeros((1, 2, 2)))
    with pytest.raises(ValueError, match="mask"):
        Courts([0, 1]).reset([0, 1])
    with pytest.raises(ValueError, match="seeds"):
        Courts([])

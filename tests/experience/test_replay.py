import numpy as np
import pytest
import torch
from lit_tennis.experience.nstep import Rows
from torch.testing import assert_close

from lit_tennis.core.errors import UserError
from lit_tennis.experience import Priorities
from lit_tennis.experience.replay import Replay
from lit_tennis.learning import TD3
from lit_tennis.learning.batches import Batch
from tests.helpers import assert_identical, train


def replay(capacity, priorities=None):
    return Replay(capacity, priorities, torch.device("cpu"))


def numbered(start, stop):
    numbers = np.arange(start, stop, dtype=np.float32)
    return Rows(numbers[:, None], numbers[:, None], numbers, numbers, numbers[:, None])


def frequencies(buffer, size):
    drawn = buffer.sample(200, 1000, seed=0, updates=0)["reward"]
    return drawn.long().flatten().bincount(minlength=size) / drawn.numel()


def test_uniform_replay_forgets_its_oldest_rows():
    buffer = replay(4)
    buffer.add(numbered(0, 3))
    buffer.add(numbered(3, 6))
    assert_close(frequencies(buffer, 6), torch.tensor([0, 0, 0.25, 0.25, 0.25, 0.25]), atol=0.005, rtol=0)


@pytest.mark.parametrize("capacity", [50, 5000])
def test_frequencies_follow_priority_to_the_alpha_and_new_rows_get_the_largest(capacity):
    buffer, priority = replay(capacity, Priorities(alpha=0.5, floor=1e-9)), torch.arange(1.0, 41) ** 2
    buffer.add(numbered(0, 40))
    buffer.update_priorities(torch.arange(40), priority)
    buffer.add(numbered(40, 42))
    mass = torch.tensor([*range(1, 41), 40, 40])
    assert_close(frequencies(buffer, 42), mass / mass.sum(), atol=0.002, rtol=0)


@pytest.mark.parametrize(("updates", "weight"), [(0, 1 / 4), (50, 1 / 8), (100, 1 / 16), (999, 1 / 16)])
def test_importance_weights_anneal(updates, weight):
    buffer = replay(2, Priorities(alpha=1, beta=0.5, anneal_updates=100, floor=1e-9))
    buffer.add(numbered(0, 2))
    buffer.update_priorities(torch.arange(2), torch.tensor([1.0, 16.0]))
    sample = buffer.sample(1, 500, seed=0, updates=updates)
    assert_close(sample["weight"], torch.where(sample["reward"] == 0, 1.0, weight))


def test_training_gives_each_row_the_priority_of_its_own_loss():
    model = {"algorithm": TD3(target_noise=0), "actor_lr": 1e-30, "critic_lr": 1e-30}  # so that losses stay as they are
    learner = train(model, {"priorities": Priorities(alpha=1, floor=1e-9)})
    saved = learner.trainer.datamodule.replay.state_dict()
    expected = learner.algorithm.priority(learner.critic_loss(Batch(**saved["rows"]))[1]).detach()
    mass, counts = saved["priorities"]["mass"], saved["priorities"]["mass"].unique(return_counts=True)
    drawn = ~torch.isin(mass, counts[0][counts[1] > 2])  # the others share the largest priority of their time
    assert drawn.sum() > 300
    assert torch.isclose(mass[drawn], expected[drawn], atol=1e-4).float().mean() > 0.98


@pytest.mark.parametrize("rows", [30, 70])
def test_saving_and_loading_keeps_rows_cursor_and_priorities(rows):
    saved, loaded = replay(50, Priorities()), replay(50, Priorities())
    for start in range(0, rows, 10):
        saved.add(numbered(start, start + 10))
    saved.update_priorities(torch.arange(20), torch.rand(20) * 9)
    torch.save(saved.state_dict(), "replay.pt")
    loaded.load([torch.load("replay.pt", weights_only=True)])
    for buffer in (saved, loaded):
        buffer.add(numbered(100, 105))
    assert_identical(loaded.state_dict(), saved.state_dict())
    assert_identical(*(buffer.sample(2, 9, seed=1, updates=0) for buffer in (saved, loaded)))


def test_a_buffer_may_grow_but_never_drops_saved_rows():
    saved, larger = replay(4), replay(5)
    saved.add(numbered(0, 3))
    saved.add(numbered(3, 6))
    larger.load([saved.state_dict()])
    larger.add(numbered(6, 8))
    assert sorted(larger.state_dict()["rows"]["reward"].tolist()) == [3, 4, 5, 6, 7]
    with pytest.raises(UserError, match=r"data\.buffer_size must be at least 4"):
        replay(3).load([saved.state_dict()])

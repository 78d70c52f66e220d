import pytest
import torch
from torch.testing import assert_close

from lit_tennis.core.errors import UserError
from lit_tennis.experience import Priorities
from lit_tennis.learning import TD3
from lit_tennis.learning.batches import Batch
from tests.experience.played import add_numbered, all_rows, replay
from tests.helpers import assert_identical, critic_losses, stored_rows, train_plain


def frequencies(buffer, size):
    drawn = buffer.sample(200, 1000, seed=0, updates=0)["reward"]
    return drawn.long().flatten().bincount(minlength=size) / drawn.numel()


def test_uniform_replay_forgets_its_oldest_rows():
    buffer = replay(10)
    add_numbered(buffer, 0, 3)
    add_numbered(buffer, 3, 14)
    assert_close(frequencies(buffer, 14), torch.tensor([0] * 5 + [1 / 9] * 9), atol=0.005, rtol=0)


@pytest.mark.parametrize("steps", [19, 47])
def test_recency_draws_its_share_as_the_newest_of_eight(steps):
    buffer = replay(20, recency=0.75)
    add_numbered(buffer, 0, steps)
    newest_of_eight = torch.randint(20, (200_000, 8)).amax(1).bincount(minlength=20) / 200_000
    expected = (0.75 * newest_of_eight + 0.25 / 20)[1:]  # the oldest slot holds only a first observation
    assert_close(frequencies(buffer, steps)[-19:], expected / expected.sum(), atol=0.004, rtol=0)


@pytest.mark.parametrize("capacity", [50, 5000])
def test_frequencies_follow_priority_to_the_alpha_and_new_rows_get_the_largest(capacity):
    buffer, priority = replay(capacity, priorities=Priorities(alpha=0.5, floor=1e-9)), torch.arange(1.0, 41) ** 2
    add_numbered(buffer, 0, 40)
    buffer.update_priorities(buffer.storage.drawable(), priority)
    add_numbered(buffer, 40, 42)
    mass = torch.tensor([*range(1, 41), 40, 40])
    assert_close(frequencies(buffer, 42), mass / mass.sum(), atol=0.002, rtol=0)


@pytest.mark.parametrize(("updates", "weight"), [(0, 1 / 4), (50, 1 / 8), (100, 1 / 16), (999, 1 / 16)])
def test_importance_weights_anneal(updates, weight):
    buffer = replay(9, priorities=Priorities(alpha=1, beta=0.5, anneal_updates=100, floor=1e-9))
    add_numbered(buffer, 0, 2)
    buffer.update_priorities(buffer.storage.drawable(), torch.tensor([1.0, 16.0]))
    sample = buffer.sample(1, 500, seed=0, updates=updates)
    assert_close(sample["weight"], torch.where(sample["reward"] == 0, 1.0, weight))


def test_training_gives_each_row_the_priority_of_its_own_loss():
    model = {"algorithm": TD3(target_noise=0), "actor_lr": 1e-30, "critic_lr": 1e-30}  # so that losses stay as they are
    learner = train_plain(model, {"priorities": Priorities(alpha=1, floor=1e-9), "n_step": 1})
    saved = learner.trainer.datamodule.sampling.replay.state_dict()
    expected = learner.algorithm.priority(critic_losses(learner, Batch(**stored_rows(learner))))
    mass, counts = saved["priorities"]["steps"], saved["priorities"]["steps"].unique(return_counts=True)
    drawn = ~torch.isin(mass, counts[0][counts[1] > 2])  # the others share the largest priority of their time
    assert drawn.sum() > 300
    assert torch.isclose(mass[drawn], expected[drawn], atol=1e-4).float().mean() > 0.98


@pytest.mark.parametrize("rows", [30, 70])
def test_saving_and_loading_keeps_rows_cursor_and_priorities(rows):
    saved = replay(50, priorities=Priorities())
    for start in range(0, rows, 10):
        add_numbered(saved, start, start + 10)
    saved.update_priorities(saved.storage.drawable()[:20], torch.rand(20) * 9)
    torch.save(saved.state_dict(), "replay.pt")
    loaded = replay(50, priorities=Priorities(), saved=[torch.load("replay.pt", weights_only=True)])
    loaded.chains.load_state_dict(saved.chains.state_dict())
    for buffer in (saved, loaded):
        add_numbered(buffer, 100, 105)
    assert_identical(loaded.state_dict(), saved.state_dict())
    assert_identical(*(buffer.sample(2, 9, seed=1, updates=0) for buffer in (saved, loaded)))


def test_a_row_whose_first_observation_has_gone_loses_its_priority():
    buffer = replay(10, priorities=Priorities())
    add_numbered(buffer, 0, 14)
    assert_close(frequencies(buffer, 14), torch.tensor([0] * 5 + [1 / 9] * 9), atol=0.005, rtol=0)


def test_a_buffer_may_grow_but_never_drops_saved_rows():
    saved = replay(10)
    add_numbered(saved, 0, 14)
    larger = replay(12, saved=[saved.state_dict()])
    add_numbered(larger, 20, 22)
    assert all_rows(larger)["reward"].tolist() == [*range(6, 14), 20, 21]
    with pytest.raises(UserError, match=r"data\.buffer_size must be at least 10"):
        replay(9, saved=[saved.state_dict()])


def test_the_room_that_is_taken_changes_no_draw():
    small, large = replay(frames_to_come=20), replay()
    for buffer in (small, large):
        add_numbered(buffer, 0, 20)
    assert small.steps.size < large.steps.size
    assert_identical(*(buffer.sample(2, 9, seed=1, updates=0) for buffer in (small, large)))

"""A user's own loss, with or without parameters of its own."""

import pytest
import torch
from torch import nn

from lit_tennis.core.errors import UserError
from lit_tennis.learning import Learner, Objective
from tests.envs.toys import EchoTask
from tests.helpers import artifact, assert_identical, checkpoint, steps_of, train, train_plain, training_state


class RewardModel(Objective):
    def __init__(self, lr: float = 0.05, every: int = 1):
        super().__init__()
        self.lr, self.every = lr, every

    def build(self, spaces):
        self.model = nn.Linear(spaces.observation_size + spaces.action_size, 1)

    def loss(self, learner, batch):
        predicted = self.model(torch.cat([batch.observation, batch.action], 1))
        return (predicted[:, 0] - batch.reward).square().mean()


class Pull(Objective):
    """Draws the actor to a point, and learns the actor's mean output on the way."""

    adds_to, lr = "actor", 0.1

    def build(self, spaces):
        self.mean = nn.Parameter(torch.zeros(spaces.action_size))

    def loss(self, learner, batch):
        action = learner.actor(batch.observation).tanh()
        return 100 * (action - 0.5).square().mean() + (self.mean - action.detach()).square().mean()


def test_an_objective_learns_its_own_parameters_and_leaves_the_rest_as_they_were(replays):
    def trained(*objectives):
        torch.manual_seed(0)
        return train_plain({"objectives": list(objectives), "compile": True}, {"updates_per_frame": 0.25})

    plain, with_model = trained(), trained(model := RewardModel(every=2))
    assert_identical(with_model.policy.state_dict(), plain.policy.state_dict())
    assert replays.count("an update") == 2 * 1.5 * plain.updates  # ours stay compiled
    own = with_model.trainer.optimizers[2]
    assert (own.param_groups[0]["lr"], int(own.state[model.model.weight]["count"])) == (0.05, plain.updates // 2)
    assert with_model.metrics()["objective/RewardModel"] < 0.5


def test_an_added_term_trains_the_actor_and_its_own_parameters():
    learner = train({"objectives": [pull := Pull()], "actor_lr": 0.01}, {"task": EchoTask(), "updates_per_frame": 0.5})
    assert learner.actor(torch.zeros(1, 1)).tanh().item() == pytest.approx(0.5, abs=0.05)
    assert pull.mean.item() == pytest.approx(0.5, abs=0.05)
    assert learner.metrics()["objective/Pull"] < 1


def test_a_run_with_an_objective_logs_it_resumes_exactly_and_loads(cli):
    options = [f"--model.objectives+={__name__}.RewardModel", "--model.objectives.lr=0.01", "--model.max_grad_norm=1"]
    cli.fit(*options, "--run.name=unbroken")
    cli.fit(*options, "--run.max_frames=600")
    cli("fit", "--resume=latest", *options, "--run.max_frames=1024")
    assert_identical(training_state(checkpoint()), training_state(checkpoint("unbroken")))
    assert steps_of("objective/RewardModel", "unbroken") == [512, 768, 1024]
    [loaded] = Learner.load_from_checkpoint(artifact("last.ckpt")).objectives
    assert loaded.lr == 0.01
    assert loaded.model.weight.equal(checkpoint()["state_dict"]["networks.objectives.0.model.weight"])
    assert "afresh" not in cli.fit("--init=unbroken", "--run.max_frames=1").err


def test_an_objective_that_could_train_nothing_is_refused():
    class Idle(Objective):
        def loss(self, learner, batch):
            return batch.reward.mean()

    with pytest.raises(UserError, match="Idle has no parameters"):
        train({"objectives": [Idle()]})

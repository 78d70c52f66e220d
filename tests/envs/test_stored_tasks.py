"""What a run and its evaluations keep of a task's settings."""

import json

from PIL import Image

from lit_tennis.envs import Gymnasium
from lit_tennis.experience import Experience
from tests.helpers import trainer


def test_a_stored_policy_plays_with_its_repeat(cli):
    cli.fit("--task=tests.envs.test_vector:walks", "--data.task.action_repeat=7", config="d4pg_auto")
    cli("export", "latest")
    for policy in (["latest"], ["policy.pt", "--task=tests.envs.walks:Walk"]):
        result = json.loads(cli("evaluate", *policy, "--episodes=5", "--json").out)
        assert (result["episodes"], result["episode_length"]) == (5, 1)  # no walk has more than seven steps
    cli("watch", "latest", "--output=walk.gif")
    assert Image.open("walk.gif").size == (8, 8)


def test_other_tasks_refuse_a_repeat(cli):
    assert "action_repeat" in cli.error("fit", "--config=d4pg", "--data.task.action_repeat=2")


def test_evaluations_have_as_many_courts_as_training():
    data = Experience(Gymnasium("Pendulum-v1", courts=6))
    data.trainer = trainer()
    data.setup("test")
    assert [
        len(trial.seeds) for trial in (data.evaluating.periodic(8), data.evaluating.fresh(20), data.evaluating.fresh(4))
    ] == [
        6,
        6,
        4,
    ]

import json
from pathlib import Path

import gymnasium
import h5py
import minari
import numpy as np
import pytest
import torch
from minari.data_collector import EpisodeBuffer
from pytorch_lightning import Callback

import lit_tennis
from lit_tennis.core.errors import UserError
from lit_tennis.envs import Tennis
from lit_tennis.experience import Priorities
from lit_tennis.runs.store import Store
from lit_tennis.tennis.scripted import scripted_player
from tests.envs.crowds import Patrol
from tests.envs.drawn import Spot
from tests.envs.goals import Halved, Seek
from tests.envs.own import Reach
from tests.envs.walks import Walk, episodes_of
from tests.helpers import (
    SMALL_SETTINGS,
    assert_identical,
    checkpoint,
    reuse_empty_store,
    steps_of,
    train,
    training_state,
)

QUICK = ["--model.compile=false", "--data.batch_size=32", "--run.final_episodes=2", "--run.eval_episodes=2"]


@pytest.fixture(autouse=True)
def own_datasets(monkeypatch, tmp_path, empty_folder):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    reuse_empty_store()


def walks(count=6):
    return episodes_of(Walk(), lambda seen: np.sin(seen["place"]), count)


def expert_reaches(count=60, noise=0.0):
    rng = np.random.default_rng(0)
    return episodes_of(
        Reach(),
        lambda seen: ((1 - 2 * seen["sign"]) * seen["goal"] + noise * rng.normal(size=(2, 2))).clip(-1, 1),
        count,
    )


def minari_dataset(episodes, env, name="mine/walk-v0"):
    """Written by Minari alone."""
    buffers = []
    for each in episodes:
        seen = {key: np.array([one[key] for one in each["observations"]]) for key in env.observation_space}
        buffers.append(EpisodeBuffer(**each | {"observations": seen}, truncations=[False] * len(each["rewards"])))
    with pytest.warns(UserWarning):  # that it names no author, and the like
        spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
        return minari.create_dataset_from_buffers(name, buffers, **spaces)


def recorded_rows(given, task=Walk, **settings):
    data = {"task": task, "demonstrations": given, "max_frames": 0, "offline_updates": 1, "n_step": 1} | settings
    storage = train(data=data).trainer.datamodule.sampling.demonstrations.replay.storage
    return storage.get(storage.drawable())


def test_every_form_gives_the_steps_that_were_played():
    episodes = walks()
    dataset = minari_dataset(episodes, Walk())
    folder = dataset.storage.data_path
    for given in (episodes, dataset, list(dataset), "mine/walk-v0", folder, str(folder.parent)):
        rows = recorded_rows(given, gamma=0.5)
        for key, own in (("observation", np.s_[:-1]), ("next_observation", np.s_[1:])):
            assert rows[key]["place"].flatten().tolist() == [
                seen["place"] for each in episodes for seen in each["observations"][own]
            ]
        assert rows["reward"].tolist() == pytest.approx([reward for each in episodes for reward in each["rewards"]])
        assert rows["discount"].tolist() == [0.5 * (not ends) for each in episodes for ends in each["terminations"]]
    assert len(recorded_rows(dataset.filter_episodes(lambda episode: episode.id == 2))) == len(episodes[2]["rewards"])


def spoil(key, step, value):
    def change(episode):
        episode[key][step] = value

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (spoil("actions", 1, [1.5]), r"in episode 3, at step 1, the action has 1.5 at index 0, outside .*\[-1, 1\]"),
        (spoil("rewards", 1, np.nan), "in episode 3, at step 1, the reward has a value of nan"),
        (spoil("observations", 2, {"place": [1e300], "left": [0]}), "in episode 3, at step 2, the observation .* inf"),
        (spoil("terminations", 0, True), "in episode 3, at step 0, it ends, and then goes on"),
        (spoil("observations", 1, {"place": [0]}), "in episode 3, its observation must be a dict with the keys"),
        (spoil("actions", 1, [0, 0]), "in episode 3, its action must be numbers"),
        (lambda episode: episode["observations"].extend(episode["observations"]), r"in episode 3, .* call for \d+ or"),
        (spoil("rewards", 1, [0, 0]), "in episode 3, it needs one reward for each"),
        (lambda episode: episode.pop("actions"), "in episode 3, it lacks `actions`"),
        (lambda episode: episode.update(dones=[]), "in episode 3, `dones` is not one of"),
    ],
)
def test_a_bad_value_is_refused_with_its_episode_and_step(change, message):
    change((episodes := walks())[3])
    with pytest.raises(UserError, match=f"data.demonstrations: {message}"):
        recorded_rows(episodes)


def test_a_dataset_that_is_missing_damaged_or_for_another_task_is_refused(cli):
    folder = minari_dataset(walks(), Walk()).storage.data_path
    wider = type("Wider", (Walk,), {"action_space": gymnasium.spaces.Box(-2, 2, (1,))})
    for task, message in ((Tennis(), "the task has 24 observations"), (wider, r"in \[-1, 1\].* in \[-2, 2\]")):
        with pytest.raises(UserError, match=message):
            recorded_rows("mine/walk-v0", task)
    assert "minari download other/walk-v0" in cli.error("fit", "--data.demonstrations=other/walk-v0")
    assert "needs data.demonstrations" in cli.error("fit", "--run.offline_updates=5")
    with h5py.File(folder / "main_data.hdf5", "a") as file:
        del file["episode_4"]["rewards"]
    with pytest.raises(UserError, match="in episode 4, Minari cannot read it"):
        recorded_rows(folder)
    assert not Store().runs()


def test_a_dataset_cannot_run_the_code_that_it_names(cli, monkeypatch):
    Path("planted.py").write_text("open('ran', 'w').close()")
    monkeypatch.syspath_prepend(Path.cwd())
    path = minari_dataset(walks(), Walk()).storage.data_path / "metadata.json"
    notes = json.loads(path.read_text()) | {
        "env_spec": gymnasium.envs.registration.EnvSpec("A-v0", "planted:A").to_json()
    }
    options = ["--data.demonstrations=mine/walk-v0", "--run.max_frames=0", "--run.offline_updates=2", *QUICK]
    path.write_text(json.dumps(notes))
    cli("fit", *options)
    path.write_text(json.dumps({key: each for key, each in notes.items() if key != "action_space"}))
    assert "does not state its spaces" in cli.error("fit", *options)
    assert not Path("ran").exists()


def test_they_fill_half_of_each_batch_shorten_the_warm_up_and_leave_the_priorities_to_the_replay():
    class Witness(Callback):
        def on_train_batch_start(self, trainer, learner, round_, index):
            if round_.updates:
                seen.append((trainer.datamodule.scoreboard.frames, round_.rows, round_.updates))

    seen, episodes = [], walks(20)
    for episode in episodes:
        episode["rewards"] = [100] * len(episode["rewards"])
    frames = sum(len(each["rewards"]) for each in episodes)
    data = {"task": Walk, "demonstrations": episodes, "random_frames": frames + 40, "steps_per_round": 32, "n_step": 1}
    learner = train(data=data | {"priorities": Priorities(), "cloning": 1}, callbacks=[Witness()])
    assert seen[0][0] == 96  # the round after the one that passes 40
    played_frames, rows, updates = seen[-1]
    is_recorded = rows["reward"].view(updates, 32) == 100
    assert is_recorded.sum(1).tolist() == [16] * updates
    assert torch.equal(rows["cloning"] > 0, is_recorded.flatten())
    assert rows["cloning"].mean() == pytest.approx((1 - played_frames / 10_000) ** 2)
    assert (learner.trainer.datamodule.sampling.replay.storage.steps.reward != 100).all()


def test_they_get_new_goals_too():
    rows = recorded_rows(episodes_of(Seek(), lambda seen: np.ones(3, np.float32), 20), Seek)
    is_met = Seek.is_met(*(rows["next_observation"][key][:, 0, 0].numpy() for key in ("achieved_goal", "desired_goal")))
    assert is_met.mean() > 0.1
    assert (rows["reward"].numpy() == is_met - 1).all()


def test_their_rewards_and_pictures_are_checked_as_those_of_play_are():
    with pytest.raises(UserError, match=r"paid -0\.5 where compute_reward gives -1"):
        recorded_rows(episodes_of(Halved(Seek()), lambda seen: np.ones(3), 2), lambda: Halved(Seek()), hindsight=True)
    [episode] = episodes_of(Spot(), lambda seen: np.zeros(2), 1)
    episode["observations"][2] = episode["observations"][2] / 255
    with pytest.raises(UserError, match=r"in episode 0, at step 2, the picture .* its space is of uint8"):
        recorded_rows([episode], Spot)


def test_a_policy_that_learnt_with_no_environment_keeps_the_recordings_action_repeat(cli):
    cli.fit("--task=Pendulum-v1", "--data.task.action_repeat=4", "--run.max_frames=32", config="d4pg_auto")
    cli("record", "latest", "--episodes=1")
    cli("fit", "--data.demonstrations=demonstrations", "--run.max_frames=0", "--run.offline_updates=2", *QUICK)
    assert (
        json.loads(cli("evaluate", "latest", "--task=Pendulum-v1", "--episodes=1", "--json").out)["episode_length"]
        == 50
    )


def test_offline_learning_beats_its_data_and_going_online_does_not_collapse():
    episodes = expert_reaches(400, noise=0.4)
    settings = {"data": {"demonstrations": episodes, "gamma": 0.5}, "run": {"offline_updates": 1500, "eval_every": 200}}
    lit_tennis.train(Reach, max_frames=1000, **settings)
    store = Store()
    scores = store.client.get_metric_history(store.find("latest").info.run_id, "eval/score")
    assert [point.step for point in scores][:2] == [0, 224]
    assert min(point.value for point in scores) > np.mean([sum(each["rewards"]) for each in episodes]) / 2
    assert steps_of("offline/eval/score")[-2:] == [1408, 1500]
    with pytest.raises(UserError, match="pass them again"):
        lit_tennis.train(Reach, max_frames=1100, resume="latest")


def test_with_no_environment_a_run_resumes_exactly_and_then_goes_online(cli):
    minari_dataset(expert_reaches(), Reach())
    options = ["--data.demonstrations=mine/walk-v0", "--run.max_frames=0", *QUICK]
    assert "Trained for 128 offline updates" in cli("fit", *options, "--run.offline_updates=128").out
    whole = training_state(checkpoint())
    cli("fit", *options, "--run.offline_updates=64")
    cli("fit", "--resume=latest", "--run.offline_updates=128")
    assert_identical(training_state(checkpoint()), whole)

    assert "name its task with --task" in cli.error("evaluate", "latest")
    assert "name an environment with --task" in cli.error("fit", "--resume=latest", "--run.max_frames=96")
    cli("fit", "--resume=latest", "--task=tests.envs.own:Reach", "--run.max_frames=96")
    assert checkpoint()["updates"] == 128 + 64


def test_init_begins_with_the_policys_own_play(cli):
    cli.fit(
        "--init",
        Path(lit_tennis.__file__).with_name("pretrained.pt"),
        "--run.max_frames=3200",
        "--data.random_frames=3200",
    )
    assert checkpoint()["Experience"]["scoreboard"]["episodes"] < 60  # random play would finish about 180


def test_minari_reads_what_record_writes(cli):
    lit_tennis.train("Pendulum-v1", max_frames=320, **SMALL_SETTINGS | {"run": {"final_episodes": 0}})
    assert "2 episodes and 400 frames" in cli("record", "latest", "--output=mine/swing-v0", "--frames=201").out
    assert "there already" in cli.error("record", "latest", "--output=mine/swing-v0")
    assert list(minari.list_local_datasets()) == ["mine/swing-v0"]
    dataset, policy = minari.load_dataset("mine/swing-v0"), lit_tennis.load("latest")
    env = dataset.recover_environment().unwrapped
    assert (dataset.observation_space, dataset.action_space) == (env.observation_space, env.action_space)
    for episode in dataset:
        assert episode.actions == pytest.approx(policy(episode.observations[:-1]), abs=1e-5)
        assert episode.truncations.nonzero()[0].tolist() == [199] and not episode.terminations.any()
        env.state = np.array([np.arctan2(*episode.observations[7, 1::-1]), episode.observations[7, 2]])
        observation, reward, *_ = env.step(episode.actions[7])
        assert [*observation, reward] == pytest.approx([*episode.observations[8], episode.rewards[7]], abs=1e-4)


def test_tennis_is_recorded_by_agent_and_read_in_any_form(cli):
    cli("record", "scripted", "--episodes=2")
    episodes = list(minari.MinariDataset("demonstrations/data"))
    assert len(episodes) == 2
    seen, acted = (
        np.stack([each["right"], each["left"]], 1) for each in (episodes[0].observations, episodes[0].actions)
    )
    assert acted == pytest.approx(scripted_player(seen[:-1]).clip(-1, 1))
    paid = np.stack([episodes[0].infos["rewards"][side][1:] for side in ("right", "left")], 1)
    arrays = {"observations": seen, "actions": acted, "rewards": paid, "terminations": episodes[0].terminations}
    by_name, by_axis = recorded_rows(episodes[:1], Tennis()), recorded_rows([arrays], Tennis())
    assert by_name["reward"].tolist() == paid.ravel().tolist()
    assert_identical(by_name.to_dict(), by_axis.to_dict())
    alone = recorded_rows([{key: each[:, 0] for key, each in arrays.items() if each.ndim > 1}], Tennis())
    assert torch.equal(alone["action"], by_name["action"][::2])
    cli("fit", "--data.demonstrations=demonstrations", "--run.max_frames=0", "--run.offline_updates=2", *QUICK)
    cli("evaluate", "latest", "--task=Tennis", "--episodes=1")


def test_a_team_of_unlike_agents_is_recorded_and_learnt_from(cli):
    cli.fit("--task=tests.envs.crowds:Patrol", "--run.max_frames=64", config="mad4pg")
    cli("record", "latest", "--episodes=3", "--noise=0.3")
    rows = recorded_rows("demonstrations", Patrol)
    assert rows["seat"].bincount().tolist() == [12, 12, 6]  # one scout falls after two steps
    assert (rows["discount"] == 0).sum() == 3
    cli.fit("--task=tests.envs.crowds:Patrol", "--data.demonstrations=demonstrations", config="mad4pg")


def test_a_vector_env_with_named_and_discrete_parts_is_recorded(cli):
    cli.fit(
        "--task=tests.experience.test_demonstrations:reach_together",
        "--data.task.courts=1",
        "--run.max_frames=32",
        config="d4pg_auto",
    )
    cli("record", "latest", "--episodes=5")
    for episode in minari.MinariDataset("demonstrations/data"):
        sign, goal = episode.observations["sign"][:-1, None, None], episode.observations["goal"][:-1]
        assert len(episode) == 5
        assert episode.rewards == pytest.approx(-np.abs(episode.actions - (1 - 2 * sign) * goal).mean((1, 2)), abs=1e-6)


def reach_together():
    return gymnasium.vector.SyncVectorEnv([Reach, Reach])

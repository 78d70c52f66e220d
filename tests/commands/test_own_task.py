"""A user's own environment, as it is: from the command line, and from Python."""

import json
import re
import shutil
import sys
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from PIL import Image

import lit_tennis
from lit_tennis.cli.arguments import build_from
from lit_tennis.core.errors import UserError
from lit_tennis.envs import Gymnasium
from lit_tennis.runs.config.presets import presets
from lit_tennis.runs.store import Store
from tests.envs import own
from tests.envs.toys import EchoTask
from tests.helpers import BRIEF, SMALL_SETTINGS, artifact, checkpoint, python, reuse_empty_store, train

SMALL = [*BRIEF, "--run.max_frames=320"]


@pytest.fixture
def my_env(monkeypatch):
    """A file in the working folder, which is not on the path. Calling the fixture makes Python forget it."""

    def forget():
        sys.modules.pop("my_env", None)

    shutil.copy(own.__file__, "my_env.py")
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if folder not in ("", ".")])
    reuse_empty_store()
    yield forget
    forget()


def task_of(*arguments):
    return build_from(arguments).run.config["data"]["task"]["init_args"]


def test_a_class_in_the_working_folder_is_trained_scored_and_watched(cli, my_env, all_artifacts):
    Path("own.yaml").write_text("data: {task: {init_args: {wrappers: [my_env.Bonus: {amount: 10}]}}}")
    cli("fit", "--task=my_env:Reach", "--config=own.yaml", "--data.task.options.length=4", *SMALL)
    run = Store().find("latest")
    assert run.data.params["model.scale_rewards"] == "True"
    assert run.data.metrics["train/episode_length"] == run.data.metrics["eval/episode_length"] == 4
    assert 0.3 < run.data.metrics["train/success_rate"] < 0.7
    assert Image.open(artifact("episode.gif")).size == (48, 32)

    my_env()
    result = json.loads(cli("evaluate", "latest", "--json").out)
    assert 32 < result["score"] < 40
    assert result["episode_length"] == 4
    assert 0.3 < result["success_rate"] < 0.7
    cli("watch", "latest", "--steps=7")
    assert Image.open("episode.gif").n_frames == 7

    my_env()
    cli("export", "latest")
    for command in ("evaluate", "watch"):
        assert "my_env:Reach: name its task with --task" in cli.error(command, "policy.pt")
    assert "my_env.Bonus" in cli.error("evaluate", "policy.pt", "--task=my_env:Reach")
    lit_tennis.load("policy.pt")
    assert "my_env" not in sys.modules
    of_the_file = json.loads(cli("evaluate", "policy.pt", "--json", "--task", artifact("config.yaml")).out)
    assert of_the_file == result | {"policy": "policy.pt"}
    cli("fit", "--resume=latest", "--run.max_frames=384")
    assert checkpoint()["Experience"]["frames"] == 384


def test_a_run_of_someone_elses_imports_nothing(cli, my_env, monkeypatch):
    cli("fit", "--task=my_env.py:make_reach", *SMALL)
    cli("watch", "latest")  # the function takes no render mode, and is drawn all the same
    my_env()
    run = Store().find("latest")
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "another")
    on_a_server = Store()
    on_a_server.database = None  # and nothing was trained from here
    monkeypatch.setattr("lit_tennis.runs.store.Store", lambda: on_a_server)
    assert "name its task with --task" in cli.error("evaluate", run.info.run_id)
    assert "my_env" not in sys.modules
    assert json.loads(cli("evaluate", run.info.run_id, "--task=my_env:make_reach", "--json").out)["episode_length"] == 3


def test_a_task_class_of_ones_own_is_taken_from_its_run(cli):
    cli.fit("--data.task=tests.envs.toys.EchoTask", "--run.max_frames=320", config="td3_auto")
    assert json.loads(cli("evaluate", "latest", "--json").out)["episode_length"] == 5
    assert "EchoTask" in cli.error("watch", "latest")


def test_a_custom_network_exports_to_every_format_without_its_class(cli, my_env):
    cli("fit", "--task=my_env:Reach", "--model.network=my_env.Unusual", *SMALL)
    sys.modules["my_env"].Unusual.__name__ = "Gone"  # as in another process
    rows = torch.randn(5, 6)
    expected = torch.jit.load(artifact("policy.pt"))(rows).numpy()
    for format in ("onnx", "pt2", "torchscript"):
        cli("export", "latest", f"--format={format}", f"--output={format}")
        saved = lit_tennis.load(format).saved
        np.testing.assert_allclose(saved.act(rows.numpy()), expected, atol=1e-6)
        np.testing.assert_allclose(saved.act(rows[0].numpy()), expected[0], atol=1e-6)
        assert saved.description["observation_layout"]["keys"] == ["sign", "goal"]


def test_task_replaces_a_configs_own_and_keeps_its_courts():
    def settings(*arguments):
        return build_from(arguments).run.config

    assert settings("--task=Pendulum-v1") == settings("--config=d4pg_auto", "--task=Pendulum-v1")
    assert settings("--task=Tennis") == settings("--config=d4pg_auto")
    Path("own.yaml").write_text(
        "data: {task: {class_path: Gymnasium, init_args: {id: A-v0, courts: 3, solved_score: 9, options: {g: 1}}}}"
    )
    same, other = (task_of("--config=own.yaml", f"--task={name}") for name in ("A-v0", "B-v0"))
    assert (same["id"], same["courts"], same["solved_score"], same["options"]) == ("A-v0", 3, 9, {"g": 1})
    assert (other["id"], other["courts"], other["solved_score"], other["options"]) == ("B-v0", 3, "own", None)
    assert task_of("--config=own.yaml", "--task=Tennis") == {"courts": 3, "solved_score": 0.5}
    assert settings("--config=td3_pendulum", "--task=B-v0")["model"] == settings("--config=td3_pendulum")["model"]
    Path("own.yaml").write_text("task: A-v0\ndata: {task: {init_args: {options: {g: 1e-3}}}}")
    assert task_of("--config=own.yaml")["options"] == {"g": 0.001}
    assert task_of("--config=own.yaml", "--task=B-v0")["options"] is None


def test_options_that_are_text_stay_text():
    Path("own.yaml").write_text('task: A-v0\ndata: {task: {options: {a: "off", b: ["010", 1], c: "1", d: "1"}}}')
    cli = build_from(["--config=own.yaml", "--data.task.options.c", "2", "--data.task.options.e='3'"])
    expected = {"a": "off", "b": ["010", 1], "c": 2, "d": "1", "e": "3"}
    assert cli.datamodule.task.options == cli.run.config["data"]["task"]["init_args"]["options"] == expected
    assert task_of("--task=A-v0", '--data.task.options={"a": "2024"}')["options"] == {"a": "2024"}
    with pytest.raises(UserError, match="plain values"):
        lit_tennis.train(own.Reach, data={"task": {"options": {"shift": np.ones(2)}}})


def test_a_module_may_lie_elsewhere_and_an_id_may_lack_its_version(my_env, tmp_path, monkeypatch):
    (tmp_path / "below").mkdir()
    monkeypatch.chdir(tmp_path / "below")
    for name in ("../my_env.py:Reach", f"{tmp_path}/my_env.py:Reach", "tests.envs.toys:Quirky"):
        my_env()
        with warnings.catch_warnings(action="ignore"):
            assert Gymnasium(name).make([0]).courts == 1


@pytest.mark.parametrize("preset", [name for name in presets() if not re.search("^ma|_auto|_pendulum", name)])
def test_a_tennis_preset_on_another_task_points_to_auto(preset, cli):
    small = ["--data.task.courts=1", "--trainer.accelerator=cpu", "--trainer.precision=32-true"]
    assert "d4pg_auto" in cli.error("fit", f"--config={preset}", "--task=Pendulum-v1", *small)
    assert not Path("mlruns/mlflow.db").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--task=Pendlum-v1"], "Did you mean: `Pendulum`"),
        (["--task=my_env.Reach"], "module:name"),
        (["--task=FetchReach-v4"], "package:id"),
        (["--task=Pendulum-v1", "--data.task.options.gravity=3"], "gravity"),
        (["--task=my_nev:Reach"], "no module my_nev"),
        (["--task=my_env:Raech"], "my_env has no class or function Raech"),
        (["--task=my_env:Unusual"], "not a gymnasium.Env"),
        (["--task=my_env:Reach", "--data.task.options.lenght=3"], "lenght"),
        (["--task=my_env:Reach", "--data.task.wrappers=[Nothing]"], "no wrapper Nothing"),
        (["--task=my_env:Reach", "--data.task.wrappers=[TimeLimit]"], "max_episode_steps"),
        (["--task=my_env:Reach", "--data.task.wrappers=[{a: 1, b: 2}]"], "write each as"),
        (["--task=Pendulum-v1", "--unity=x"], "only one"),
    ],
)
def test_a_wrong_task_is_named(arguments, message, cli, my_env):
    assert message in cli.error("fit", *arguments)


def test_a_registered_tasks_own_error_keeps_its_traceback(monkeypatch):
    def broken():
        raise AssertionError

    monkeypatch.setitem(gymnasium.registry, "Broken-v0", gymnasium.envs.registration.EnvSpec("Broken-v0", broken))
    with pytest.raises(AssertionError):
        Gymnasium("Broken-v0").make([0])


def test_pettingzoos_own_multiwalker_is_named_by_its_id_drawn_and_gives_its_state(cli):
    reuse_empty_store()
    options = ["--task=sisl/multiwalker-v10", "--data.task.state=true", "--data.task.options.max_cycles=200"]
    cli("fit", "--config=matd3", *options, *BRIEF, "--run.max_frames=300")
    assert checkpoint()["Experience"]["scoreboard"]["has_terminated"]
    cli("watch", "latest", "--steps=6")
    assert Image.open("episode.gif").n_frames == 2


@pytest.mark.parametrize(("task", "module"), [("Hopper-v5", "mujoco"), ("BipedalWalker-v3", "Box2D")])
def test_a_missing_extra_is_named_with_its_command(task, module, monkeypatch):
    for name in [name for name in sys.modules if name.startswith(f"gymnasium.envs.{module.lower()}")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UserError, match=rf"pip install 'lit-tennis\[{module.lower()}\]'"):
        Gymnasium(task).make([0])


def test_from_python_a_policy_speaks_the_tasks_own_spaces():
    class Local(own.Reach):
        pass

    reuse_empty_store()
    show, threads = warnings.showwarning, 2
    torch.set_num_threads(threads)
    policy = lit_tennis.train(Local, max_frames=320, seed=3, **SMALL_SETTINGS)
    assert (warnings.showwarning, torch.get_num_threads()) == (show, threads)
    assert Store().find("latest").data.params["seed_everything"] == "3"

    env = Local()
    seen = [env.reset(seed=seed)[0] for seed in range(3)]
    actions = np.stack([policy(each) for each in seen])
    env.step(actions[-1])  # it checks the shape and the dtype
    flat = np.stack([gymnasium.spaces.flatten(env.observation_space, each) for each in seen])
    exported = torch.jit.load(artifact("policy.pt"))(torch.tensor(flat, dtype=torch.float32))
    np.testing.assert_allclose(actions.reshape(3, 4), exported, atol=1e-6)

    batch = {key: torch.tensor(np.array([each[key] for each in seen])) for key in ("goal", "sign")}
    policy.save("mine.pt2")
    for same in (policy, lit_tennis.load("latest"), lit_tennis.load(Path("mine.pt2"))):
        for form in (seen, batch):
            np.testing.assert_allclose(same(form), actions, atol=1e-6)
    np.testing.assert_array_equal(policy.predict(seen[0], deterministic=True)[0], actions[0])
    with pytest.raises(UserError, match="a dict with the keys sign, goal"):
        policy(flat[0])

    lit_tennis.train(Local, max_frames=384, resume="latest")
    assert len(Store().runs()) == 1
    assert checkpoint()["Experience"]["frames"] == 384


def test_an_instance_is_itself_played_and_is_left_open(cli, all_artifacts):
    reuse_empty_store()
    env = own.Reach()
    env.length, env.close = 8, lambda: pytest.fail("it is the user's to close")
    lit_tennis.train(env, "td3_pendulum", max_frames=320, **SMALL_SETTINGS)
    assert Store().find("latest").data.metrics["eval/fresh_episode_length"] == 8
    assert env.render_mode is None
    assert "name its task with --task" in cli.error("evaluate", "latest")


def test_train_takes_a_task_object_and_makes_the_run_that_the_command_makes(cli):
    reuse_empty_store()
    policy = lit_tennis.train(EchoTask(courts=2), max_frames=320, **SMALL_SETTINGS)
    assert 1 <= policy([0.5]).item() <= 5
    options = [f"--{part}.{key}={value}" for part, each in SMALL_SETTINGS.items() for key, value in each.items()]
    cli("fit", "--config=d4pg_auto", "--data.task=tests.envs.toys.EchoTask", "--data.task.courts=2", *options,
        "--run.max_frames=320")  # fmt: skip
    assert lit_tennis.load("latest")([0.5]) == policy([0.5])


@pytest.mark.parametrize("task", ["Pendulum-v1", own.Reach, own.make_reach, own.Reach()])
def test_experience_takes_an_id_or_an_environment(task):
    assert train(data={"task": task, "max_frames": 200}).updates > 0


def test_the_first_screen_of_help_and_the_first_words_need_no_torch(cli):
    screen = cli("fit", "--help").out
    assert len(screen.splitlines()) < 40
    assert all(f"  {name} " in screen for name in presets())
    with pytest.raises(SystemExit):
        cli("fit", "--help-all")
    everything = cli.capsys.readouterr().out
    assert all(
        word in everything
        for word in screen.replace(",", "").split()
        if word.startswith(("--run", "--task", "--resume"))
    )

    program = (
        "import sys; from lit_tennis.fit import main; main(['--help']); assert 'torch' not in sys.modules;"
        "sys.modules['lit_tennis.runs.building'] = None; main([])"
    )
    assert b"Loading" in python("-c", program, stdout=-1, stderr=-1).communicate()[1]

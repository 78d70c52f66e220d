"""A secret is never stored, printed or compared, and a stranger's config runs no code."""

import json
import shutil
import sys
import traceback
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import gymnasium
import pytest
import torch
from pytorch_lightning import Callback

import lit_tennis
from lit_tennis.core.errors import UserError
from lit_tennis.core.secrets import is_secret, secret_variables, with_secrets, without_secrets
from lit_tennis.envs import Gymnasium
from lit_tennis.experience import ScaledReward
from lit_tennis.runs import Run
from tests.envs.own import Reach, remote
from tests.helpers import BRIEF, artifact, checkpoint, reuse_empty_store, train

SHORT = [*BRIEF, "--run.max_frames=32"]
REMOTE = "--task=tests.envs.own:remote"


class Notify(Callback):
    def __init__(self, token: str):
        assert token.startswith("hush")


class Signed(gymnasium.Wrapper):
    def __init__(self, env, password):
        super().__init__(env)


def leaks(*but):
    """The files that hold a secret, also within an archive."""

    def contents(path):
        yield path.read_bytes()
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                yield from map(archive.read, archive.namelist())

    files = [path for path in Path().rglob("*") if path.is_file() and path.name not in but]
    return [path for path in files if any(b"hush" in each or b"987654321" in each for each in contents(path))]


def test_names_in_any_style_are_recognised_and_ordinary_ones_are_not():
    secret = "key api_key apiKey X-Api-Key APIKEY api_keys token hf_token key_2 Password client_secret credentials"
    assert all(map(is_secret, secret.split()))
    assert not any(map(is_secret, ["monkey", "keyboard", "filter_keys", "max_tokens", "key_size", "keys", "size"]))


def test_what_is_hidden_comes_back_whole_from_the_environment(monkeypatch):
    settings = {
        "pin_password": 987654321,
        "servers": [{"token": "hush1"}, {"token": "hush2", "has_key": True}],
        "credentials": {"user": "hush3", "scopes": ["hush4"]},
        "arguments": ["-level", "3", "--api-key", "hush5", "--token=hush6"],
        "urls": ["tcp://me:hush7@localhost:9", "http://localhost/?size=3&access_token=hush8", "http://localhost:9/a"],
    }
    hidden = without_secrets(settings)
    assert "hush" not in str(hidden) and "9876" not in str(hidden)
    assert (hidden["arguments"][:2], hidden["urls"][2]) == (["-level", "3"], "http://localhost:9/a")
    for name, value in secret_variables(settings).items():
        monkeypatch.setenv(name, value)
    assert with_secrets(hidden) == settings


def test_a_secret_reaches_the_task_and_nothing_else_and_a_resume_asks_for_it(cli, monkeypatch, all_artifacts):
    Path("mine.yaml").write_text(
        "data:\n  task:\n    options:\n      api_key: ${MY_KEY}\n      length: ${LENGTH}\n"
        "    wrappers: [{tests.runs.test_secrets.Signed: {password: 987654321}}]\n"
        "trainer:\n  callbacks: [{class_path: tests.runs.test_secrets.Notify, init_args: {token: hush-b}}]\n"
        "run: {tags: {token: hush-c}}"
    )
    assert "MY_KEY, which is not set" in cli.error("fit", REMOTE, "--config=mine.yaml")
    monkeypatch.setenv("MY_KEY", "hush-a")
    monkeypatch.setenv("LENGTH", "4")
    said = [cli("fit", REMOTE, "--config=mine.yaml", *SHORT, *more) for more in ([], ["--print_config"])]
    assert "is a secret, so it was not stored" in cli.error("fit", "--resume=latest")
    assert "LIT_TENNIS_DATA_TASK_OPTIONS_API_KEY" in cli.error("evaluate", "latest")

    monkeypatch.setenv("MY_KEY", "hush-new")
    said += [cli("fit", "--resume=latest", "--config=mine.yaml", "--run.max_frames=64"), cli("compare")]
    assert checkpoint()["Experience"]["frames"] == 64
    monkeypatch.setenv("LIT_TENNIS_DATA_TASK_OPTIONS_API_KEY", "hush-d")
    monkeypatch.setenv("LIT_TENNIS_DATA_TASK_WRAPPERS_0_TESTS_RUNS_TEST_SECRETS_SIGNED_PASSWORD", "987654321")
    assert json.loads(cli("evaluate", "latest", "--episodes=1", "--json").out)["episode_length"] == 4
    assert "hush" not in str(said) and not leaks("mine.yaml")


def test_a_run_that_is_built_in_python_stores_none_either():
    reuse_empty_store()
    task = Gymnasium("x", options={"api_key": "hush"}).use(remote)
    learner = train(data={"task": task, "max_frames": 16}, callbacks=[Run(final_episodes=0, tags={"key": "hush"})])
    learner.trainer.save_checkpoint("own.ckpt")
    assert not leaks()
    task = Gymnasium("x", options={"api_key": "hush, another"}).use(remote)
    train(data={"task": task, "max_frames": 32}, ckpt_path="own.ckpt")


@pytest.mark.parametrize("name", ["tests.envs.own:Reach", "Pendulum-v1", "Faulty-v0"])
def test_a_mistake_in_another_option_prints_no_secret(name, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Faulty-v0", lambda **options: Reach() + 1)
    monkeypatch.setitem(gymnasium.registry, "Faulty-v0", spec)
    options = {"lenght": 3, "api_key": "HUSH".lower()}
    with pytest.raises((UserError, TypeError)) as caught:
        lit_tennis.train(name, data={"task": {"options": options}})
    assert "hush" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "option", ["options={api_key: hush", "wrappers=[{A: {token: hush}, B: 1}]", "options=[{token: hush}]"]
)
def test_a_setting_of_the_wrong_form_prints_no_secret(option, cli):
    assert "hush" not in cli.error("fit", REMOTE, f"--data.task.{option}")


def test_a_sweep_passes_a_secret_through_no_file_and_repeats_no_trial(cli):
    reuse_empty_store()
    Path("space.yaml").write_text("data.n_step: [1, 5]")
    options = [REMOTE, "--data.task.options.api_key=hush", *SHORT, "--seeds", "1", "--search=space.yaml"]
    printed = cli("sweep", *options, "--trials=3", "--jobs=2").out
    assert "only 2 different trials" in printed and "n_step=1" in printed and "n_step=5" in printed
    assert "hush" not in printed and not leaks()


@dataclass
class Pluggable(ScaledReward):
    formula: Callable = abs


@pytest.fixture(scope="module")
def stranger():
    return {}


@pytest.mark.parametrize(
    ("section", "name", "value"),
    [
        ("model", "network", "planted.Network"),
        ("data", "reward", {"class_path": "Pluggable", "init_args": {"formula": "planted.formula"}}),
        ("data", "task", {"class_path": "Gymnasium", "init_args": {"id": "planted:Env"}}),
        ("data", "task", {"class_path": "Gymnasium", "init_args": {"id": "lit_tennis.interop:os.mkdir"}}),
        ("data", "task", {"class_path": "Gymnasium", "<<": {"id": "planted:Env"}}),
        ("data", "task", {"class_path": "Gymnasium", "id": "Pendulum-v1", "wrappers": [{"planted.Wrapper": {}}]}),
        ("data", "task", {"class_path": "Gymnasium", "id": "Pendulum-v1", "options": "{a: {class_path: planted.A}}"}),
        ("data", "task", {"class_path": "Unity", "init_args": {"path": "planted"}}),
        ("data", "guidance", {"class_path": "PolicyGuidance", "path": "planted.pt2", "until_episode": 1}),
        ("trainer", "callbacks", [{"class_path": "planted.Callback"}]),
        ("trainer", "logger", {"class_path": "pytorch_lightning.loggers.CSVLogger", "save_dir": "planted"}),
    ],
)
def test_a_strangers_checkpoint_names_no_code_whatever_its_file_is_called(section, name, value, cli, stranger):
    if not stranger:
        cli.fit("--run.max_frames=32")
        stranger |= torch.load(artifact("last.ckpt"))
        shutil.rmtree("mlruns")
    config = stranger["callbacks"]["Run"]["config"]
    run = {"config": config | {section: config[section] | {name: value}}}
    torch.save(stranger | {"callbacks": {"Run": run}}, "planted.ckpt")
    Path("planted.py").write_text("")
    assert "could run code" in cli.error("fit", "--ckpt_path=planted.ckpt", "--run.name=planted.Network")
    assert "planted" not in sys.modules

"""Input as people write it."""

import copy
import os
import random
import re
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from pytorch_lightning.callbacks import Timer

from lit_tennis.cli.arguments import build_from
from lit_tennis.core.describe import describe
from lit_tennis.core.errors import UserError
from lit_tennis.core.yaml_files import dump_yaml, load_yaml
from lit_tennis.envs import Gymnasium
from lit_tennis.experience import Experience, Noise, OrnsteinUhlenbeck, sampling
from lit_tennis.learning import TD3
from lit_tennis.policy import MLP, Policy
from lit_tennis.runs.building import build
from lit_tennis.runs.config.merging import merge
from lit_tennis.runs.config.presets import find_config
from lit_tennis.runs.config.sources import assemble
from tests.envs.toys import Shaped
from tests.helpers import artifact, checkpoint, trainer

PRESET = find_config("d4pg").read_text()


def settings(*arguments):
    return build_from(arguments).config


@pytest.mark.parametrize("count", ["1e6", "1E+6", "1.0e6", "1_000_000", "1000000.0", "01000000", "'1000000'"])
def test_numbers_in_files_and_overrides(count):
    Path("own.yaml").write_text(f"model: {{actor_lr: 1e-3}}\nrun: {{max_frames: {count}, eval_every: {count}}}")
    typed = settings("--model.actor_lr", "1e-3", "--run.max_frames", count, f"--run.eval_every={count}")
    assert typed == settings("--config=own.yaml")
    assert (typed["model"]["actor_lr"], typed["run"]["max_frames"], typed["run"]["eval_every"]) == (0.001, 10**6, 10**6)


@pytest.mark.parametrize(
    "name", ["1e3", "007", 'it\'s 50% "done"; DROP TABLE runs', "a: b", "été", "2024-01-05", "None", "yes", "1:30"]
)
def test_a_name_stays_text(name):
    config = settings("--run.name", name)
    assert config["run"]["name"] == name
    Path("own.yaml").write_text(dump_yaml(config), "utf-8")
    assert settings("--config=own.yaml") == config


def test_a_store_may_be_named_in_any_form():
    Path("own.yaml").write_text("run.tracking_uri: sqlite:///x.db")
    for argument in ("--config=own.yaml", '--run={"tracking_uri": "sqlite:///x.db"}'):
        assert build_from([argument]).run.tracking_uri == "sqlite:///x.db"


def test_values_as_people_type_them():
    Path("own.yaml").write_text("run: {name: 2024-01-05, experiment: 007, eval_every: None, tags: {lr: 1e-3}}")
    run = settings("--config=own.yaml")["run"]
    assert [run[key] for key in ("name", "experiment", "eval_every", "tags")] == [
        "2024-01-05",
        "007",
        None,
        {"lr": "1e-3"},
    ]


def test_with_no_preset_the_default_parts_can_be_set_and_are_recorded():
    model = settings("--model.algorithm.v_max", "50", "--model.network.hidden", "[64]")["model"]
    assert (model["algorithm"]["init_args"]["v_max"], model["network"]["init_args"]["hidden"]) == (50, [64])
    assert settings("--data.noise=null")["data"]["noise"]["class_path"] == "lit_tennis.experience.Gaussian"
    td3 = settings("--model.algorithm=TD3")["model"]["algorithm"]
    assert td3 == settings("--config=td3_auto")["model"]["algorithm"] == describe(TD3())


CHOICES = {
    "model.lr_half_life": ["null", "1e3"],
    "model.max_grad_norm": ["null", "1e-7", "3"],
    "model.normalise": ["null", "RunningStatistics"],
    "model.optimizer": ["null", "RMSprop"],
    "model.network.actor_hidden": ["null", "[]", "[3, 4]"],
    "data.task.solved_score": ["null", "-1e-5", "1e20"],
    "data.noise.scale": ["0", "[0.1, 1e-9]"],
    "data.priorities": ["null", "Priorities"],
    "run.eval_every": ["null", "7"],
    "run.name": ["1.0", "08", "~x", " a\nb ", "{a}"],
    "run.tags": ["null", '{"010": "1e3", "on": "None"}'],
    "trainer.limit_train_batches": ["1.0", "1"],
}


@pytest.mark.parametrize("seed", range(12))
def test_any_config_survives_a_round_trip(seed):
    rng = random.Random(seed)
    preset = rng.choice(["d4pg", "td3_pendulum", "d4pg_few_episodes", "td3_guided", "d4pg_unity"])
    first = build_from(
        [f"--config={preset}", *(f"--{key}={rng.choice(CHOICES[key])}" for key in rng.sample(list(CHOICES), 7))]
    )
    Path("own.yaml").write_text(dump_yaml(first.config))
    second = build_from(["--config=own.yaml"])
    assert repr(second.config) == repr(first.config)
    for part in ("model", "datamodule", "run"):
        assert describe(getattr(second, part)) == describe(getattr(first, part))


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\r\n"), ("utf-8-sig", "\n"), ("utf-16", "\r\n")])
def test_a_config_as_editors_save_it(encoding, newline):
    path = Path("mes réglages") / "d4pg à moi.yaml"
    path.parent.mkdir()
    path.write_text(PRESET, encoding, newline=newline)
    assert settings("--config", str(path)) == settings("--config=d4pg")


def test_the_printed_config_gives_the_same_run(cli):
    arguments = ["--config=td3", "--task=A-v0", "--model.optimizer=SGD", "--trainer.callbacks+=Timer"]
    Path("own.yaml").write_text(cli("fit", *arguments, "--print_config").out)
    assert settings("--config=own.yaml") == settings(*arguments)
    assert not Path("mlruns").exists()


def test_the_help_describes_a_class(cli):
    with pytest.raises(SystemExit):
        cli("fit", "--model.algorithm.help", "TD3")
    assert "target_noise_clip" in cli.capsys.readouterr().out


def test_layers_merge_without_being_changed():
    first = {"model": {"network": {"class_path": "MLP", "init_args": {"hidden": [8]}}}, "data.task.options": {"a": 1}}
    second = {"model.network.init_args.activation": "relu", "data": {"task": {"options": {"b": 2}}}}
    third = {"data.task.options.c": 3, "trainer.callbacks+": "Timer", "trainer.callbacks.interval": "epoch"}
    before = copy.deepcopy([first, second, third])
    assert merge(first, second, third) == {
        "model": {"network": {"class_path": "MLP", "hidden": [8], "activation": "relu"}},
        "data": {"task": {"options": {"b": 2, "c": 3}}},
        "trainer": {"callbacks": [{"class_path": "Timer", "interval": "epoch"}]},
    }
    assert [first, second, third] == before


def test_another_class_keeps_the_arguments_that_it_takes_too():
    assert settings("--config=d4pg", "--data.task=Duel")["data"]["task"]["init_args"]["courts"] == 16
    noise = settings("--data.noise.scale=[0.1, 0.2]", "--data.noise=OrnsteinUhlenbeck")["data"]["noise"]
    assert noise == describe(OrnsteinUhlenbeck())  # which takes one scale


def test_the_callers_objects_are_the_ones_that_run():
    network, timer, options = MLP((8,)), Timer(), {"size": (3, 4), "mode": "off"}
    given = {"model": {"network": network, "algorithm": TD3}, "data": {"task": {"options": options}}}
    given |= {"task": "A-v0", "trainer": {"callbacks": [timer, "LearningRateMonitor"]}, "data.gamma": np.float64(0.5)}
    fit = build(*assemble(["d4pg", given]))
    assert fit.model.network is network and fit.datamodule.task.options is options and timer in fit.trainer.callbacks
    assert fit.config["model"]["network"] == describe(network)
    assert fit.config["model"]["algorithm"] == describe(TD3())
    assert load_yaml(dump_yaml(fit.config)) == fit.config


@dataclass
class Wide(MLP):
    extras: Sequence[Noise] = ()
    activate: type[torch.nn.Module] = torch.nn.ReLU
    folder: Path | None = None


class Passing(MLP):
    def __init__(self, depth: int = 1, **others):
        super().__init__(**others)


def test_a_users_class_may_take_parts_classes_and_paths():
    own = ["--model.network.extras+=Gaussian", "--model.network.extras.scale=1", "--model.network.folder=a/b"]
    fit = build_from([f"--model.network={__name__}.Wide", *own, "--model.network.activate=torch.nn.Tanh"])
    network = fit.model.network
    assert (network.extras[0].scale, network.folder, network.activate) == (1, Path("a/b"), torch.nn.Tanh)
    Path("own.yaml").write_text(dump_yaml(fit.config))
    assert settings("--config=own.yaml") == fit.config

    assert build_from(["--config=d4pg", "--model.network=Passing"]).model.network.hidden == (64, 64)
    with pytest.raises(UserError, match=r"model\.network.*hiden"):
        settings("--model.network=Passing", "--model.network.hiden=[8]")


def test_a_config_with_every_number_in_quotes():
    Path("own.yaml").write_text(re.sub(r"(?<=: )-?\d[\d._e-]*", r'"\g<0>"', PRESET))
    assert settings("--config=own.yaml") == settings("--config=d4pg")


def test_an_emptied_section_changes_nothing():
    Path("own.yaml").write_text("model:\n  # tau: 0.1\nrun:\n  # max_frames: 10\n")
    assert settings("--config=d4pg", "--config=own.yaml") == settings("--config=d4pg")


@pytest.mark.parametrize(
    ("argument", "named"),
    [
        ("--model.acter_lr=1", "model.acter_lr. Did you mean model.actor_lr?"),
        ("--model.optimizer.lr=1", "model.optimizer also needs its class"),
        ("--model.tau", "--model.tau needs a value"),
        ("d4pg", "d4pg is not an option"),
        ("--data.max_frames=5", "there is no setting data.max_frames"),
        ("--model=5", "`model` should be followed"),
        ("--model.network=pathlib.Path", "model.network needs a kind of Network"),
        ("--model.actor=1", "model.actor"),
        ("--model.tau=fast", "model.tau"),
        ("--model.tau=2", "model.tau"),
        ("--model.critic_lr=-1", "model.critic_lr"),
        ("--model.algorithm.v_min=9", "model.algorithm.v_min"),
        ("--model.algorithm.atoms=1", "model.algorithm.atoms"),
        ("--model.network.hidden=[0]", "model.network.hidden"),
        ("--data.gamma=1.5", "data.gamma"),
        ("--data.batch_size=2.5", "data.batch_size"),
        ("--data.buffer_size=1e12", "data.buffer_size"),
        ("--data.updates_per_frame=1e9", "data.updates_per_frame"),
        ("--data.task.courts=0", "data.task.courts"),
        ("--data.noise.scale=[1,2,3]", "data.noise.scale"),
        ("--model.network.hidden=64", "model.network.hidden must be a list"),
        ("--model.network.hidden=[99999,99999]", "model.network.hidden"),
        ("--model.network.hiden=[64]", "model.network.hiden"),
        ("--model.network=Nothing", "model.network"),
        ("--model.algorithm=d4pg", "model.algorithm: there is no class d4pg. Give D4PG, TD3, or"),
        ("--model.network=absent.Network", "No module named 'absent'"),
        ("--model.normalise=true", "model.normalise"),
        ("--optimizer=SGD", "there is no setting optimizer"),
        ("--format_version=5", "format_version"),
        (f"--data.task.solved_score={'[' * 600 + ']' * 600}", "50 levels deep"),
        ("--run.eval_every=never", "run.eval_every must be a whole number"),
        ("--model.lr_scheduler=StepLR", "model.lr_scheduler also needs step_size"),
        ('--model.optimizer={"class_path": "Adam", "init_args": {"lr": -1}}', "model.optimizer cannot work"),
        ("--run.max_frames=0", "run.max_frames"),
        ("--seed_everything=-1", "seed_everything"),
        ("--trainer.precision=64", "trainer.precision"),
        ("--trainer.devices=0", "devices"),
        ("--config=absent.yaml", "absent.yaml"),
        ("--resume=nobody", "no runs"),
        ("--unity=absent", "absent"),
    ],
)
def test_a_wrong_setting_is_named_before_a_run_starts(argument, named, cli):
    assert named in cli.error("fit", "--config=d4pg", argument)
    assert not Path("mlruns/mlflow.db").exists()


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"model:\n  tua: 0.1", "tua"),
        (b"data:\n  gamma:\n", "data.gamma has no value"),
        (b"model: {network: {init_args: {hidden: }}}", "model.network.hidden has no value"),
        (b"model: {algorithm: {class_path: TD3, init_args: {critcs: 2}}}", "model.algorithm.critcs"),
        (b"data: {history: 1000, updates_per_frame: 1000}", "data.updates_per_frame"),
        (b"data: {task: {init_args: {courts: 100000}}, steps_per_round: 1e4}", "lower data.steps_per_round"),
        (b"model: {network: {init_args: {hidden: [16384, 16384, 16384, 16384, 16384, 16384]}}}", "lower model.network"),
        (b"resume: latest", "no runs"),
        (b"model: 5", "`model` should be followed"),
        (b"modle:\n  tau: 0.1", "modle"),
        (b"model:\n  tau: [0.1\n", "own.yaml is not valid YAML at line"),
        (b"model:\n\ttau: 0.1", "line 2"),
        (b"model:\n\ttau: 0.1", "not with tabs"),
        (b"```yaml\nmodel: {tau: 0.1}\n```", "Remove the ```"),
        (b'unity: "C:\\Games\\Tennis.exe"', "single quotes"),
        (b"model:\n  tau: 0,1", "model.tau must be a number, not '0,1'"),
        ("model:\n\xa0\xa0tau: 0.1".encode(), "non-breaking spaces"),
        ("seed_everything:\xa00\nmodel:\n  tau: 0.1".encode(), "non-breaking spaces"),
        (b"run: {name: a}\nrun: {name: b}", "run appears twice"),
        (b"run: {name: \xe9t\xe9}", "UTF-8"),
        (b"format_version: 5", "needs a newer lit-tennis"),
        (b"# nothing yet", "holds no settings"),
        (b"model: !!python/object/apply:os.getcwd []", "not valid YAML"),
    ],
)
def test_a_wrong_file_is_named(content, named, cli, monkeypatch):
    monkeypatch.setattr(sampling.psutil, "virtual_memory", lambda: Mock(total=16e9))
    Path("own.yaml").write_bytes(content)
    assert named in cli.error("fit", "--config=own.yaml")


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("content", "limit"),
    [
        ("run: {tags: " + "[" * 600 + "]" * 600 + "}", "50 levels deep"),
        ("run: {tags: " + "{a: " * 60 + "1" + "}" * 61, "50 levels deep"),
        ("run: &self {tags: *self}", "refer to itself"),
        (ALIASES, "100,000 values"),
        ("run: {name: a}\n" + "#" * 10**6, "1,000,000 bytes"),
    ],
    ids=["lists", "mappings", "itself", "aliases", "size"],
)
def test_a_file_past_a_limit_is_refused_before_torch_is_needed(content, limit, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "lit_tennis.runs.building", None)
    Path("own.yaml").write_text(content)
    for command in ("fit", "sweep"):
        assert limit in cli.error(command, "--config=own.yaml")


def test_a_merged_or_aliased_value_means_what_it_would_in_its_place():
    Path("own.yaml").write_text("seed_everything: &seed 007\nrun: {<<: {name: 007}, experiment: *seed}")
    config = settings("--config=own.yaml")
    assert (config["seed_everything"], config["run"]["name"], config["run"]["experiment"]) == (7, "007", "007")


def test_memory_is_reckoned_for_the_rows_that_the_budget_can_fill(cli, monkeypatch):
    monkeypatch.setattr(sampling.psutil, "virtual_memory", lambda: Mock(total=2e9))
    spaces = {"observation_space": Box(0, 1, (3200,)), "action_space": Box(-1, 1, (1,))}
    task = Gymnasium("x").use(lambda: Shaped(**spaces))
    for frames, outcome in ((10_000, nullcontext()), (10**6, pytest.raises(UserError, match="buffer_size"))):
        data = Experience(task, max_frames=frames)
        data.trainer = trainer()
        with outcome:
            data.setup("fit")
            data.play_with(Mock(module=Policy(data.spaces, MLP())), whole_court=False, scaled=True)
            assert frames <= data.sampling.replay.steps.size < 2.2 * frames  # an episode may be one step long

    process = Mock(rlimit=lambda _: (1e9, 1e9), memory_info=lambda: Mock(vms=0.9e9))
    monkeypatch.setattr(sampling.psutil, "Process", lambda: process)
    assert "there are 0.1 GB" in cli.error("fit", "--run.max_frames=1e6")


def test_one_device_under_slurm_is_one_rank(cli, monkeypatch):
    for name, value in {"NTASKS": 4, "JOB_NAME": "job", "PROCID": 0, "LOCALID": 0, "NODEID": 0}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert "made 2 updates" in cli("fit", "--trainer.fast_dev_run=true").out


def test_wrong_policies_are_named(cli):
    cli.fit("--run.name=v1.pt", config="td3_pendulum")
    for format in ("torchscript", "onnx", "pt2"):
        cli("export", "v1.pt", f"--format={format}", f"--output={format}")
    assert "--init: onnx has no weights" in cli.error("fit", "--config=td3_pendulum", "--init=onnx")
    for whole in (Path("torchscript"), Path("onnx"), Path("pt2"), artifact("last.ckpt")):
        content = whole.read_bytes()
        weights = content.index(torch.jit.load("torchscript").state_dict()["actor.hidden.1.bias"][:8].numpy().tobytes())
        for place in (weights, len(content) - 120):
            Path("zeroed").write_bytes(content[:place] + bytes(64) + content[place + 64 :])
            assert "damaged" in cli.error("evaluate", "zeroed"), (whole, place)
    torch.save({key: value for key, value in checkpoint().items() if key != "policy"}, "lacking.ckpt")
    assert "lacks 'policy'" in cli.error("evaluate", "lacking.ckpt")
    Path("cut.ckpt").write_bytes(artifact("last.ckpt").read_bytes()[:5000])
    torch.save(checkpoint() | {"format_version": 99}, "future.ckpt")
    assert "no run nobody" in cli.error("evaluate", "nobody")
    assert "no file absent.pt" in cli.error("export", "absent.pt")
    assert "cut.ckpt is cut off" in cli.error("evaluate", "cut.ckpt")
    assert "format version 99" in cli.error("evaluate", "future.ckpt")
    assert "another task" in cli.error("watch", "latest", "--task=Tennis")
    assert "another task" in cli.error("evaluate", "latest", "--task=d4pg")
    assert "another task" in cli.error("fit", "--config=td3", "--init=latest")


def test_loading_a_checkpoint_runs_no_code(cli):
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("sprung",)

    torch.save({"format_version": 1, "policy": Trap()}, "trap.ckpt")
    assert "more than tensors" in cli.error("evaluate", "trap.ckpt")
    assert not Path("sprung").exists()

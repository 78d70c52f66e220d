"""What a Lightning user does by habit, from Python."""

from functools import partial
from pathlib import Path

import pytest
import torch
from pytorch_lightning import Callback
from pytorch_lightning.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from torch import nn
from torch.optim import SGD, AdamW, lr_scheduler
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from lit_tennis.core.errors import UserError
from lit_tennis.experience import Gaussian
from lit_tennis.learning import D4PG, TD3, Learner
from lit_tennis.policy import MLP, RunningStatistics
from lit_tennis.runs import Run
from lit_tennis.runs.store import Store
from tests.envs.toys import EchoTask
from tests.helpers import (
    assert_identical,
    experience,
    plain_model,
    reuse_empty_store,
    steps_of,
    stored_rows,
    train,
    train_plain,
    trainer,
)

ECHO = {"task": EchoTask()}


def rates(learner):
    return [optimiser.param_groups[0]["lr"] for optimiser in learner.trainer.optimizers]


@pytest.mark.parametrize("same_trainer", [False, True])
def test_a_second_fit_goes_on_from_the_weights(same_trainer):
    class Start(Callback):
        def on_train_start(self, trainer, learner):
            starts.append(learner.networks.live.weights())

    starts = []
    reuse_empty_store()
    learner = train(data=ECHO, callbacks=[Start(), Run(final_episodes=0)])
    after_first = learner.networks.live.weights()
    (learner.trainer if same_trainer else trainer(callbacks=[Start()])).fit(
        learner, experience(**ECHO, noise=Gaussian(0))
    )
    assert_identical(starts[1], after_first)
    assert learner.updates == 32 + 38  # the second has no warm-up
    assert not torch.equal(learner.policy.actor.output.weight, after_first["actor.output.weight"])
    assert stored_rows(learner)["action"][:100].std() < 0.2  # no random warm-up
    assert len(Store().runs()) == 1 + same_trainer


def test_a_checkpoint_loads_with_no_other_argument():
    model = {"algorithm": D4PG(-7, 2, 11), "normalise": RunningStatistics(4), "tau": 0.3, "optimizer": SGD}
    learner = train(model, ECHO)
    learner.trainer.save_checkpoint("learner.ckpt")
    loaded, rows = Learner.load_from_checkpoint("learner.ckpt"), torch.randn(5, 1)
    assert_identical(loaded.policy(rows), learner.policy(rows))
    assert_identical(loaded.state_dict(), learner.state_dict())
    assert loaded.hparams == learner.hparams
    assert (loaded.hparams.tau, loaded.algorithm.v_min, loaded.updates) == (0.3, -7, 32)
    assert Learner.load_from_checkpoint("learner.ckpt", tau=0.1).tau == 0.1
    trainer().fit(loaded, experience(**ECHO))
    assert loaded.updates == 32 + 38


def test_a_checkpoint_imports_nothing():
    train().trainer.save_checkpoint("learner.ckpt")
    saved = torch.load("learner.ckpt")
    saved["hyper_parameters"]["algorithm"] = {"class_path": "os.mkdir", "init_args": {"path": "sprung"}}
    torch.save(saved, "learner.ckpt")
    with pytest.raises(UserError, match="not built in"):
        Learner.load_from_checkpoint("learner.ckpt")
    assert not Path("sprung").exists()


@pytest.mark.parametrize("monitor", ["eval/score", "train/score_100", "loss/critic"])
@pytest.mark.parametrize("with_run", [False, True])
def test_early_stopping_and_top_k_see_each_evaluation(monitor, with_run):
    reuse_empty_store()
    stopping = EarlyStopping(monitor, mode="max", patience=2, min_delta=1e9)
    saving = ModelCheckpoint("best", monitor=monitor, mode="max", save_top_k=2)
    callbacks = [stopping, saving, *[Run(eval_every=160, final_episodes=0)] * with_run]
    options = {"enable_checkpointing": True} | ({} if with_run else {"val_check_interval": 5})
    learner = train(data=ECHO | {"max_frames": 10_000}, callbacks=callbacks, **options)
    assert learner.trainer.datamodule.scoreboard.frames == 480
    assert len(list(Path("best").iterdir())) == 2
    assert Learner.load_from_checkpoint(saving.best_model_path).updates in (2, 12, 22)
    if with_run:
        assert steps_of("eval/score") == [160, 320, 480]


def test_saving_every_n_steps_misses_no_multiple_and_resumes_exactly():
    saving = ModelCheckpoint("steps", "{step}", every_n_train_steps=10, save_top_k=-1)
    unbroken = train(callbacks=[saving], enable_checkpointing=True)
    assert sorted(path.stem for path in Path("steps").iterdir()) == [f"step={n}" for n in (10, 20, 30, 40)]
    resumed = train(ckpt_path="steps/step=20.ckpt")
    assert_identical(resumed.state_dict(), unbroken.state_dict())
    assert resumed.global_step == unbroken.global_step == 48


def test_a_users_logger_gets_frames_as_the_step_and_the_learning_rates():
    logger = CSVLogger("logs")
    scheduler = partial(lr_scheduler.StepLR, step_size=10, gamma=0.5)
    monitor = LearningRateMonitor("step", log_momentum=True)
    train_plain({"lr_scheduler": scheduler}, logger=logger, log_every_n_steps=5, callbacks=[monitor])
    assert monitor.lrs["lr-FlatAdam/actor"] == [1e-3, 5e-4, 2.5e-4, 1.25e-4]
    rows = [line.split(",") for line in Path(logger.log_dir, "metrics.csv").read_text().splitlines()]
    step, updates = (rows[0].index(name) for name in ("step", "train/updates"))
    assert [(row[step], row[updates]) for row in rows[1:] if row[updates]][-1] == ("640", "32.0")


def test_a_scheduler_and_the_half_life_multiply_and_resume():
    model = {"lr_scheduler": partial(lr_scheduler.ExponentialLR, gamma=0.9), "lr_half_life": 8}
    unbroken = train_plain(model)
    assert rates(unbroken) == pytest.approx([1e-3 * 0.9**32 / 5] * 2)
    train_plain(model, {"max_frames": 320}).trainer.save_checkpoint("half.ckpt")
    assert_identical(train_plain(model, ckpt_path="half.ckpt").state_dict(), unbroken.state_dict())


def test_a_plateau_scheduler_follows_the_evaluations():
    scheduler = partial(lr_scheduler.ReduceLROnPlateau, patience=0, threshold=1e9, threshold_mode="abs")
    assert rates(train_plain({"lr_scheduler": scheduler}, ECHO, val_check_interval=5)) == pytest.approx([1e-6] * 2)


def test_the_default_optimiser_is_torchs_adamw():
    ours, torchs = (train_plain({"optimizer": optimizer, "weight_decay": 0.1}) for optimizer in (None, AdamW))
    assert isinstance(torchs.trainer.optimizers[0], AdamW)
    assert_close(ours.state_dict(), torchs.state_dict(), atol=1e-4, rtol=0)


def test_an_optimiser_takes_our_rates_unless_it_has_its_own():
    assert rates(train_plain({"optimizer": SGD, "actor_lr": 0.02, "critic_lr": 0.03})) == [0.02, 0.03]
    assert rates(train_plain({"optimizer": partial(SGD, lr=0.05)})) == [0.05, 0.05]


def test_a_subclass_can_configure_its_own_optimisers():
    class Own(Learner):
        def configure_optimizers(self):
            return [SGD(self.policy.actor.parameters(), 0.01), SGD(self.critics.parameters(), 0.01)]

    ours, theirs = train({"optimizer": partial(SGD, lr=0.01)}), train(learner=Own)
    assert_identical(ours.state_dict(), theirs.state_dict())


class Unusual(MLP):
    def actor(self, spaces):
        actor = super().actor(spaces)
        actor.unused = nn.Parameter(torch.ones(3))
        actor.hidden[0].bias.requires_grad_(False).zero_()
        return actor


def test_unused_and_frozen_parameters_are_no_error():
    learner = train_plain({"network": Unusual((8,))})
    assert learner.updates == 32
    assert learner.policy.actor.unused.tolist() == [1, 1, 1]
    assert not learner.policy.actor.hidden[0].bias.any()


def test_validate_and_test_play_episodes_and_predict_acts():
    learner, data = train_plain(data=ECHO), experience(**ECHO)
    learner.trainer.save_checkpoint("learner.ckpt")
    rows = torch.linspace(-1, 1, 1001)[:, None]
    expected = -5 * (learner.policy(rows) - 3 - rows).square().mean().item()
    [validated], [tested] = trainer().validate(learner, data), learner.trainer.test(learner, data)
    assert [validated["eval/score"], tested["eval/score"]] == pytest.approx([expected] * 2, rel=0.25)
    assert validated != tested
    assert trainer().test(Learner(**plain_model()), data, ckpt_path="learner.ckpt") == [tested]
    for loader in (DataLoader(rows, 400), DataLoader(TensorDataset(rows), 400)):
        assert_close(torch.cat(trainer().predict(learner, loader)), learner.policy(rows))


def test_a_fast_dev_run_makes_real_updates_and_leaves_no_run():
    learner = train({"algorithm": TD3()}, {"random_frames": 10**6}, fast_dev_run=True, callbacks=[Run()])
    assert {"loss/actor", "loss/critic", "eval/score"} <= set(learner.trainer.callback_metrics)
    assert learner.updates == 2
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("flags", "frames"), [({"max_steps": 6}, 192), ({"limit_train_batches": 3, "max_epochs": 2}, 192)]
)
def test_the_trainers_own_limits_end_a_run_with_an_evaluation(flags, frames):
    reuse_empty_store()
    train(data=ECHO, callbacks=[Run(final_episodes=0)], **flags)
    assert steps_of("eval/score") == [frames]


def test_more_epochs_than_a_run_has_get_a_warning():
    with pytest.warns(UserWarning, match=r"run\.max_frames"):
        train(max_epochs=5)


def test_a_subclass_can_replace_the_actors_loss():
    class Still(Learner):
        def __init__(self, resting=0.0, **settings):
            super().__init__(**settings)
            self.resting = resting

        def actor_loss(self, observation):
            return (self.policy.actor(observation).tanh() - self.resting).square().mean()

    learner = train({"resting": 0.5, "actor_lr": 0.02}, ECHO | {"updates_per_frame": 0.5}, learner=Still)
    assert_close(learner.policy(torch.zeros(1)), torch.tensor([4.0]), atol=0.05, rtol=0)
    learner.trainer.save_checkpoint("still.ckpt")
    loaded = Still.load_from_checkpoint("still.ckpt")
    assert (loaded.resting, loaded.actor_lr) == (0.5, 0.02)


def test_a_subclass_that_fixes_its_settings_loads_and_resumes():
    class Fixed(Learner):
        def __init__(self, network=None):
            super().__init__(algorithm=TD3(), network=network, compile=False)

    def fixed(network, **_):
        return Fixed(network)

    train(data={"max_frames": 320}, learner=fixed).trainer.save_checkpoint("fixed.ckpt")
    assert Fixed.load_from_checkpoint("fixed.ckpt").updates == 12
    assert train(learner=fixed, ckpt_path="fixed.ckpt").updates == 32

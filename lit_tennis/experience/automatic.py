"""The settings that `auto` takes from the task, and from recent play."""

from typing import NamedTuple

import numpy as np
import torch

from lit_tennis.core.spaces import Spaces
from lit_tennis.envs.base import Status
from lit_tennis.experience.replay.buffer import RECENT_SLOTS, Replay
from lit_tennis.experience.replay.steps import Steps
from lit_tennis.experience.returns import LEAST_RECENT, MOST_RECENT
from lit_tennis.experience.settings import ExperienceSettings

USUAL_GAMMA, LEAST_GAMMA = 0.99, 0.95
LEAST_HORIZON = 5
LONG_RETURN = 3
LEAST_OUTCOMES, LONGEST_WARM_UP = 20, 10_000
LONGEST_HOLD, QUICKEST = 8, 0.1


class Resolved(NamedTuple):
    """These are the settings that may be `auto`, with the values that this task gives them."""

    history: int
    random_frames: int
    batch_size: int
    recency: float
    gamma: float
    """With `auto`, play may lower it."""
    n_step: int | None
    """With None, it follows the play."""


def resolve(settings: ExperienceSettings, spaces: Spaces) -> Resolved:
    """Return the values in effect. The settings themselves stay as they were given.

    A picture shows no speed, and is dear to draw and to learn from. What is read from it is also unsure, so the critics
    lean less on their own values, and less on the newest few rows.
    """
    auto = Resolved(history=1, random_frames=5_000, batch_size=128, recency=0.75, gamma=USUAL_GAMMA, n_step=None)
    if spaces.has_pictures:
        is_stacked = all(len(each["shape"]) > 3 for agent in spaces.by_agent for each in agent.pictures.values())
        auto = Resolved(1 if is_stacked else 3, 1_000, batch_size=64, recency=0.3, gamma=0.98, n_step=LONG_RETURN)
    return auto._replace(**{name: given for name in auto._fields if (given := getattr(settings, name)) != "auto"})


def needs_more_random_play(replay: Replay, frames: int) -> bool:
    """Return whether nearly all steps have paid the same and none has ended, so the actor could learn nothing."""
    if frames >= LONGEST_WARM_UP:
        return False
    slots = replay.steps.oldest_first()
    status = replay.steps.status[slots]
    rewards = replay.steps.shaped_reward[slots][status < Status.CUT_OFF.value]
    unusual = len(rewards) - np.unique(rewards, return_counts=True)[1].max(initial=0)
    return unusual < LEAST_OUTCOMES and not (status == Status.TERMINATED.value).any()


def gamma_under_hindsight(episode_steps: float) -> float:
    """Return the discount for a horizon of half an episode, where that is known and short.

    A goal is met within an episode or not at all. A longer horizon adds only the critics' errors, and those then hide
    the few steps that matter. Under a longer one, a crash may also look cheaper than a second attempt.
    """
    return min(max(1 - 2 / episode_steps, LEAST_GAMMA), USUAL_GAMMA) if episode_steps else USUAL_GAMMA


def gamma_before_failure(steps: Steps) -> float:
    """Return a discount under which failing does not look cheaper than going on as badly as recent play does.

    Where each step costs something and a termination costs a penalty, going on is worth the cost times the horizon.
    So the horizon is kept to half the number of steps that would cost as much as the penalty. It grows with skill.
    """
    known, recent = steps.newest(MOST_RECENT), steps.newest(LEAST_RECENT)
    endings = steps.shaped_reward[known][steps.status[known] == Status.TERMINATED.value]
    others = steps.shaped_reward[recent][steps.status[recent] == Status.GOES_ON.value]
    if not (len(endings) and len(others) and others.mean() < 0):
        return 1.0
    is_penalty = -endings.mean() >= 2 * LEAST_HORIZON * np.abs(others).mean()  # or else no horizon would help
    return 1 - 2 * float(others.mean() / endings.mean()) if is_penalty else 1.0


def fitting_n_step(replay: Replay) -> int:
    """Return `LONG_RETURN` if nearly all recent episodes have terminated, and 1 if half or more met a time limit.

    A longer return carries an ending back to its cause, before the critics' optimism can feed on itself. It also
    charges an action for the noise and the old actions that followed it. Where endings are rare, that is all it does.
    Under hindsight it is 1, since a row with a new goal spans one step.
    """
    if replay.has_hindsight:
        return 1
    status = replay.steps.status[replay.steps.newest(RECENT_SLOTS)]
    terminated, timed_out = (int((status == each.value).sum()) for each in (Status.TERMINATED, Status.TRUNCATED))
    return 1 + round((LONG_RETURN - 1) * max(terminated - timed_out, 0) / max(terminated + timed_out, 1))


def fitting_hold(replay: Replay) -> int:
    """Return half the steps in which the quickest tenth of the readings forget their values.

    A slow system averages away actions that change on every step, so they must be held to move it. A quick one feels
    each in full, and held ones only tip it over.
    """
    if not (rows := replay.recent_rows(n_step=1)):
        return 1
    times = []
    for name, part in rows["observation"].items():
        before, after = (each[:, :, 0].flatten(0, 1).double() for each in (part, rows["next_observation"][name]))
        spread, change = (after - after.mean(0)).square().mean(0), (after - before).square().mean(0)
        times.append((2 * spread / change)[change > 0])  # 1 / (1 - the correlation from one step to the next)
    known = torch.cat(times)
    return int((known.quantile(QUICKEST) / 2).clamp(1, LONGEST_HOLD)) if len(known) else 1

"""Everything between the environment and the learner's batches."""

from lit_tennis.experience.datamodule import Experience
from lit_tennis.experience.playing.explorer import Gaussian, Guidance, Noise, OrnsteinUhlenbeck, PolicyGuidance
from lit_tennis.experience.playing.selfplay import SelfPlay
from lit_tennis.experience.replay.priorities import Priorities
from lit_tennis.experience.replay.shaping import Potential, Reward, ScaledReward, Shaping
from lit_tennis.experience.replay.views import View
from lit_tennis.experience.tennis import BallTracking, GroundedReward, ScriptedGuidance

__all__ = [
    "BallTracking",
    "Experience",
    "Gaussian",
    "GroundedReward",
    "Guidance",
    "Noise",
    "OrnsteinUhlenbeck",
    "PolicyGuidance",
    "Potential",
    "Priorities",
    "Reward",
    "ScaledReward",
    "ScriptedGuidance",
    "SelfPlay",
    "Shaping",
    "View",
]

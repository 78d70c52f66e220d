"""Networks, observation preprocessing, and saving and loading policies."""

from lit_tennis.policy.cameras import Patches, PictureEncoder
from lit_tennis.policy.exports.base import Exporter
from lit_tennis.policy.heads import ActionHead
from lit_tennis.policy.networks import MLP, FrameConvolution, Network
from lit_tennis.policy.normaliser import FixedStatistics, RunningStatistics, Statistics
from lit_tennis.policy.policy import Policy

__all__ = [
    "MLP",
    "ActionHead",
    "Exporter",
    "FixedStatistics",
    "FrameConvolution",
    "Network",
    "Patches",
    "PictureEncoder",
    "Policy",
    "RunningStatistics",
    "Statistics",
]

"""All that knows what earlier releases stored. The rest of the package sees only today's format.

Each format adds its steps here, and files that its release wrote to the tests.
"""

from lit_tennis.core.migrations.checkpoints import add_frozen_weights, migrate
from lit_tennis.core.migrations.configs import FORMAT_VERSION, upgraded_config, upgraded_record
from lit_tennis.core.migrations.policies import read_description, upgraded_description, upgraded_weights
from lit_tennis.core.migrations.runs import upgrade_tags

__all__ = [
    "FORMAT_VERSION",
    "add_frozen_weights",
    "migrate",
    "read_description",
    "upgrade_tags",
    "upgraded_config",
    "upgraded_description",
    "upgraded_record",
    "upgraded_weights",
]

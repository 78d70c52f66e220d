"""Imported once by the process from which commands are forked, so that each need not repeat this work."""

import numpy as np
import sqlalchemy.orm

from lit_tennis.runs import artifacts
from lit_tennis.tennis import Courts

artifacts.log_all = lambda *_: None  # as in the tests' own process
sqlalchemy.orm.configure_mappers()
court = Courts([0])
court.reset()
court.step(np.zeros((1, 2, 2)))

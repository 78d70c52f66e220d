"""TD3 and D4PG on Unity's Tennis and other continuous-control tasks."""

import os

__version__ = "0.3.0"

# MLflow reads this as it is imported, and would otherwise report usage to its makers.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

"""The names of metrics that several parts of the package read."""

SCORE, SUCCESS_RATE, ELO = "eval/score", "eval/success_rate", "eval/elo"
OFFLINE = "offline/"  # before the name of a metric whose step counts offline updates, and not frames

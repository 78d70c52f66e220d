"""Score policies without noise, on seeds that no training uses. Several play the same seeds, and get one table."""

import argparse
import contextlib
import json
import statistics
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from lit_tennis.cli.arguments import parse_with_options
from lit_tennis.cli.command import OPPONENT_HELP, POLICY_HELP, TASK_HELP, command, count, quick_imports
from lit_tennis.core.errors import require, require_range
from lit_tennis.core.secrets import without_secrets

NOT_FRESH = " They are not fresh: all courts played the same, so the task's `reset` ignores its seed."
RESULTS = {"wins": 1, "losses": -1, "draws": 0}


@command
def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("lit-tennis evaluate", description=__doc__, allow_abbrev=False)
    parser.add_argument("policies", nargs="+", metavar="POLICY", help=POLICY_HELP)
    parser.add_argument("--episodes", type=count, default=100, help="default: 100")
    parser.add_argument("--courts", type=count, help="how many share them; by default each plays ten in a row")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--unity", metavar="PATH", help="play in this Unity build, or in the `editor`")
    where.add_argument("--task", help=TASK_HELP)
    parser.add_argument("--opponent", metavar="POLICY", help=f"{OPPONENT_HELP}; in a duel, `scripted` by default")
    parser.add_argument("--realtime", action="store_true", help="with --unity: show the game, at its own speed")
    parser.add_argument("--json", action="store_true", help="print one JSON object, and nothing else")
    args, options = parse_with_options(parser, arguments)
    require_range("--seed", args.seed, 0)
    require_range("--episodes", args.episodes, 1, 1_000_000)
    require(args.unity or not args.realtime, "--realtime needs --unity. To see the simulator, use `watch`.")

    with quick_imports():
        import torch

        import lit_tennis.cli.tasks  # noqa: F401

    torch.set_num_threads(1)
    settings = {name: each for name, each in vars(args).items() if name not in ("policies", "json")}
    with contextlib.redirect_stdout(sys.stderr):  # environments print what they like
        results = evaluate(*args.policies, **settings, overrides=options)
    if args.json:
        print(json.dumps(results[0] if len(results) == 1 else results[0] | {"policies": results}))
    else:
        print(_summary(results[0]) if len(results) == 1 else _table(results))


def evaluate(
    *policies: Any,
    task: Any = None,
    episodes: int = 100,
    seed: int = 0,
    courts: int | None = None,
    opponent: Any = None,
    unity: str | None = None,
    realtime: bool = False,
    options: Mapping[str, Any] | None = None,
    overrides: Sequence[dict[str, Any]] = (),
) -> list[dict[str, Any]]:
    """Return what `--json` prints for each policy. A policy, the opponent and the task may also be objects.

    `options` changes some of the task's keyword arguments, as in `{"g": 12}`. `overrides` are the command line's.
    """
    from lit_tennis.cli.tasks import task_to_play
    from lit_tennis.envs import Duel, Unity
    from lit_tennis.experience.playing.evaluation import Evaluation, fresh_seeds
    from lit_tennis.policy.saving import SavedPolicy
    from lit_tennis.runs.policies import find_player, unity_task

    players, rival = [*map(find_player, policies)], opponent and find_player(opponent)
    require(isinstance(options, Mapping | None), "options must be a dict of the task's keyword arguments")
    overrides = [*overrides, *({f"data.task.options.{key}": value} for key, value in (options or {}).items())]
    require(not (unity and overrides), "--data.task.options needs a Gymnasium or PettingZoo task")
    if unity:
        ours = [unity_task(each, unity, realtime) for each in players if isinstance(each, SavedPolicy)]
        tasks = [ours[0] if ours else Unity(unity, realtime=realtime)] * len(players)
    else:
        tasks = [task_to_play(each, task, rival, overrides, players) for each in players]
    rival = rival or (find_player("scripted") if isinstance(tasks[0], Duel) else None)
    seeds, results = fresh_seeds(seed, episodes, courts), []
    first: list[float] = []
    for player, own in zip(players[1:], tasks[1:], strict=True):  # so that a mistake does not wait for the first
        Evaluation(own, seeds[:1], 1, opponent=rival).try_one_step(player)
    for given, player, own in zip(policies, players, tasks, strict=True):
        evaluation = Evaluation(own, seeds, episodes, opponent=rival)
        played = zip(evaluation.scores(player), evaluation.courts, strict=True)
        scores = [score for score, _ in sorted(played, key=lambda pair: pair[1])]  # so that episodes pair up
        result: dict[str, Any] = {"policy": getattr(player, "name", str(given)), "task": _name_of(own)}
        result |= {"score": statistics.fmean(scores), "error": _error(scores)}
        result |= {"episodes": len(scores), "std": statistics.pstdev(scores), "min": min(scores), "max": max(scores)}
        if first:
            differences = [ours - theirs for ours, theirs in zip(scores, first, strict=True)]
            result |= {"difference": statistics.fmean(differences), "difference_error": _error(differences)}
        result |= {name: evaluation.results.count(each) for name, each in RESULTS.items() if evaluation.results}
        results.append(result | evaluation.metrics() | {"is_fresh": not evaluation.caveat})
        first = first or scores
    return results


def _name_of(task: Any) -> str:
    options = without_secrets(getattr(task, "options", None) or {})
    return getattr(task, "id", type(task).__name__) + "".join(f", {key}={value!r}" for key, value in options.items())


def _error(values: Sequence[float]) -> float | None:
    return statistics.stdev(values) / len(values) ** 0.5 if len(values) > 1 else None


def _summary(result: dict[str, Any]) -> str:
    detail = "standard deviation {std:.2f}, from {min:.2f} to {max:.2f}".format(**result)
    caveat = "" if result["is_fresh"] else NOT_FRESH
    lines = [f"Score {result['score']:.3f} over {result['episodes']:,} episodes ({detail}).{caveat}"]
    lines += [", ".join(f"{result[name]:,} {name}" for name in RESULTS) + "."] if "wins" in result else []
    lines += [f"{result['success_rate']:.0%} of the episodes ended in success."] if "success_rate" in result else []
    return "\n".join(lines)


def _table(results: list[dict[str, Any]]) -> str:
    def shown(value: float, error: float | None, sign: str = "") -> str:
        return f"{value:{sign},.5g}" + ("" if error is None else f" ± {float(f'{error:.2g}'):,g}")

    extras = [key for key in ("episode_length", "success_rate", *RESULTS) if any(key in each for each in results)]
    rows = [["policy", "score", "difference", *(key.replace("_", " ") for key in extras)]]
    for each in results:
        difference = shown(each["difference"], each["difference_error"], "+") if "difference" in each else ""
        rows.append([each["policy"], shown(each["score"], each["error"]), difference])
        rows[-1] += [f"{each.get(key, 0):,.4g}" for key in extras]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    note = f"Each played the same {results[0]['episodes']:,} episodes of {results[0]['task']}."
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join(
        [*lines, note, "Each ± is a standard error." + NOT_FRESH * (not all(each["is_fresh"] for each in results))]
    )


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

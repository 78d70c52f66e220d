import importlib
import inspect
import re
from pathlib import Path

import pytest
import torch

import lit_tennis
from lit_tennis.core.describe import dotted
from lit_tennis.core.yaml_files import read_settings, typed
from lit_tennis.experience import Experience
from lit_tennis.learning import Learner
from lit_tennis.policy.player import Player
from lit_tennis.runs import Run
from tests.helpers import ROOT, reuse_empty_store, trainer

PAGES = {
    path: path.read_text()
    for path in [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
}
RELEASED = {
    "lit_tennis": "train load",
    "lit_tennis.learning": "Learner TD3 D4PG Algorithm",
    "lit_tennis.experience": "Experience Gaussian OrnsteinUhlenbeck ScriptedGuidance PolicyGuidance ScaledReward "
    "GroundedReward BallTracking Priorities Noise Guidance Reward Shaping Potential SelfPlay",
    "lit_tennis.policy": "Policy MLP FrameConvolution FixedStatistics RunningStatistics Network Statistics",
    "lit_tennis.envs": "Tennis TennisEnv Duel Gymnasium Unity Spaces Outcome Task BatchedEnv",
    "lit_tennis.runs": "Run LoopbackDDP",
    "lit_tennis.tennis": "Courts Step",
    "lit_tennis.compat": "UnityEnvironment BrainInfo BrainParameters UnityEnvironmentException UnityActionException",
    "lit_tennis.interop": "TennisParallelEnv TennisGymEnv",
}


WITH_PROGRAMS = [path for path, text in PAGES.items() if "```python" in text and path.stem != "bring-your-own"]


@pytest.mark.parametrize("page", WITH_PROGRAMS, ids=lambda path: path.name)
def test_the_examples_run(page, cli, replays):
    reuse_empty_store()
    cli("export", "pretrained")
    for example in re.findall(r"```python\n(.*?)```", PAGES[page], re.DOTALL):
        exec(example, {"__name__": "__main__"})


def test_links_lead_somewhere():
    for page, text in PAGES.items():
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / path).resolve() if path else page
            assert target.exists(), (page, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", PAGES[target], re.MULTILINE)
                assert anchor in [
                    heading.lower().replace(" ", "-").replace("'", "").replace(",", "") for heading in headings
                ], (
                    page,
                    anchor,
                )


def test_every_public_name_and_setting_is_documented():
    table = re.findall(r"^\| `(lit_tennis[.\w]*)` \|(.*)", PAGES[ROOT / "docs/architecture.md"], re.MULTILINE)
    documented = {module: set(re.findall(r"`(\w+)`", names)) for module, names in table}
    assert set(documented) == set(RELEASED)
    for module, names in documented.items():
        imported = importlib.import_module(module)
        assert set(RELEASED[module].split()) <= names == set(imported.__all__)
        assert all(hasattr(imported, name) for name in names)
    for cls in (Learner, Experience, Run):
        for setting in inspect.signature(cls).parameters:
            assert re.search(rf"[`.]{setting}`", "".join(PAGES.values())), setting


def stated_defaults():
    """Yield each setting of a table that has a column of defaults, with the text of its default."""
    for text in PAGES.values():
        for section, rows in re.findall(r"^\| `([\w.]+)` \| Default \|.*\n.*\n((?:\|.*\n)+)", text, re.MULTILINE):
            for row in rows.splitlines():
                names, values = (cell.strip().split(", ") for cell in row.split("|")[1:3])
                yield from ((section + name.strip("`"), value) for name, value in zip(names, values, strict=True))


def test_each_stated_default_is_the_one_that_is_printed(cli):
    printed = {}
    for options in ([], ["--data.task=Unity", "--data.self_play=SelfPlay"]):
        Path("all.yaml").write_text(cli("fit", "--print_config", *options).out)
        own = dict(dotted(read_settings(Path("all.yaml"))))
        printed = (
            own | printed | {"data.task.solved_score": own["data.task.solved_score"]}
        )  # it is Unity's that is stated
    stated = dict(stated_defaults())
    assert len(stated) > 80
    for name, text in stated.items():
        value = printed[name].rpartition(".")[2] if isinstance(printed[name], str) else printed[name]
        assert value == typed(text.strip("`") if "`" in text else text.replace(",", ""), name), name


@pytest.mark.slow
def test_the_manuals_sac_learns_pendulum_and_exports():
    [example] = re.findall(r"```python\n([^`]*?class SAC.*?)```", PAGES[ROOT / "docs/lightning.md"], re.DOTALL)
    names = {"__name__": "__main__"}
    exec(example.replace("fast_dev_run=True", "logger=False").replace("10_000", "6_000"), names)
    [result] = trainer().validate(names["sac"], names["pendulum"])
    assert result["eval/score"] > -300
    seen = torch.randn(5, 3)
    for name in ("policy.pt", "policy.pt2"):
        Player(names["sac"].networks.live.exported()).save(name)
        torch.testing.assert_close(torch.tensor(lit_tennis.load(name)(seen)), names["sac"](seen))

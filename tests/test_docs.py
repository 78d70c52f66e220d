import importlib
import inspect
import re

import pytest

from lit_tennis.experience import Experience
from lit_tennis.learning import Learner
from lit_tennis.runs import Run
from tests.helpers import ROOT, reuse_empty_store

PAGES = {
    path: path.read_text() for path in [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
}


@pytest.mark.parametrize("page", [path for path, text in PAGES.items() if "```python" in text], ids=lambda p: p.name)
def test_the_examples_run(page, cli):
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
                assert anchor in [heading.lower().replace(" ", "-") for heading in headings], (page, anchor)


def test_every_public_name_and_setting_is_documented():
    for module in ("learning", "experience", "policy", "envs", "runs", "tennis", "compat", "interop"):
        for name in importlib.import_module(f"lit_tennis.{module}").__all__:
            assert f"`{name}`" in PAGES[ROOT / "docs/architecture.md"]
    for cls in (Learner, Experience, Run):
        for setting in inspect.signature(cls).parameters:
            assert re.search(rf"[`.]{setting}`", "".join(PAGES.values())), setting

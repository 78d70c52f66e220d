from pathlib import Path

import pytest

from lit_tennis.core.errors import UserError
from lit_tennis.runs import store as module
from lit_tennis.runs.store import Store
from lit_tennis.runs.tracker import Tracker
from tests.helpers import reuse_empty_store


def new_run(store, experiment="lit-tennis", resume=None):
    tracker = Tracker(store, experiment=experiment, name=None, tags={}, resume=resume)
    tracker.log_config({"seed_everything": 0})
    tracker.finish("FINISHED")
    return tracker


def test_an_address_may_carry_options():
    reuse_empty_store()
    new_run(Store("sqlite:///mlruns/mlflow.db?timeout=60"))
    assert len(Store().runs()) == 1
    assert not [path for path in Path("mlruns").iterdir() if "timeout" in path.name]


def test_a_run_is_found_on_any_page_and_by_its_id_alone(monkeypatch):
    reuse_empty_store()
    store = Store()
    first, _, _ = (new_run(store, name) for name in "abc")
    search = store.client.search_experiments
    monkeypatch.setattr(store.client, "search_experiments", lambda **options: search(max_results=1, **options))
    assert store.find(first.run.info.run_name).info.run_id == first.id
    monkeypatch.setattr(store.client, "search_runs", None)
    assert store.find(first.id).info.run_id == first.id


def test_mlflow_itself_finds_a_runs_files_after_a_move():
    reuse_empty_store()
    made = new_run(Store())
    Path("mlruns").rename("moved")
    client = Store("sqlite:///moved/mlflow.db").client
    assert [file.path for file in client.list_artifacts(made.id)] == ["config.yaml"]


def test_latest_is_the_users_own(monkeypatch):
    reuse_empty_store()
    own = new_run(Store())
    with monkeypatch.context() as patch:
        patch.setattr(module, "_user", lambda: "a colleague")
        new_run(Store())
    assert Store().find("latest").info.run_id == own.id


def test_a_run_that_was_resumed_elsewhere_sends_no_more(monkeypatch):
    reuse_empty_store()
    store = Store()
    first = new_run(store)
    new_run(Store(), resume=first.id)
    monkeypatch.setattr(store, "is_remote", lambda _: True)
    with pytest.raises(UserError, match="resumed elsewhere"):
        first.write("policy.pt", b"older")

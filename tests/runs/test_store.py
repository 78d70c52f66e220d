from pathlib import Path

import pytest
from mlflow import MlflowClient
from mlflow.environment_variables import MLFLOW_HTTP_REQUEST_TIMEOUT
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import BAD_REQUEST

from lit_tennis.core.errors import UserError
from lit_tennis.runs import store as module
from lit_tennis.runs.store import Store
from lit_tennis.runs.tracker import Tracker
from tests.helpers import reuse_empty_store, steps_of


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


def opened():
    reuse_empty_store()
    tracker = Tracker(Store(), experiment="lit-tennis", name=None, tags={}, resume=None)
    tracker.log_config({"seed_everything": 0})
    return tracker


def test_nothing_is_lost_while_a_run_is_deleted_and_restored():
    tracker = opened()
    tracker.client.delete_run(tracker.id)
    tracker.log({"score": 1}, 1)
    with pytest.warns(UserWarning, match="will be sent later"):
        tracker.flush()
    tracker.client.restore_run(tracker.id)
    tracker.log({"score": 2}, 2)
    tracker.flush()
    assert steps_of("score") == [1, 2]


def test_nothing_is_lost_to_a_busy_database(monkeypatch):
    tracker = opened()

    def busy(run, metrics=(), original=tracker.client.log_batch, **others):
        if metrics:
            raise MlflowException("database is locked", BAD_REQUEST)
        original(run, **others)

    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="to be sent later"):
        patch.setattr(tracker.client, "log_batch", busy)
        tracker.log({"score": 1}, 1)
        tracker.flush()
    tracker.log({"score": 2}, 2)
    tracker.finish("FINISHED")
    assert steps_of("score") == [1, 2]


def test_an_artifact_store_may_fail_in_its_own_way_and_an_upload_may_be_slow(monkeypatch):
    def upload(run, path):
        timeouts.append(MLFLOW_HTTP_REQUEST_TIMEOUT.get())
        if len(timeouts) == 1:
            raise type("S3UploadFailedError", (Exception,), {})("503 Slow Down")

    tracker, timeouts = opened(), []
    monkeypatch.setattr(tracker.store, "is_remote", lambda _: True)
    monkeypatch.setattr(tracker.client, "log_artifact", upload)
    with pytest.warns(UserWarning, match="503 Slow Down.*will be sent later"):
        tracker.write("policy.pt", b"weights")
    tracker.finish("FINISHED")
    assert len(timeouts) == 2 and min(timeouts) > 120


@pytest.mark.parametrize("failing", ["update_run", "log_batch"])
def test_a_store_that_fails_on_opening_leaves_no_empty_run(failing, cli, monkeypatch):
    original = getattr(MlflowClient, failing)

    def fail(self, run, **given):
        if given.keys() & {"status", "params"}:
            raise MlflowException("the disk is full")
        original(self, run, **given)

    monkeypatch.setattr(MlflowClient, failing, fail)
    assert "the disk is full" in cli.fit(status=1).err
    assert not Store().runs()

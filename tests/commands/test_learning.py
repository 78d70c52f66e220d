import json

from lit_tennis.runs.store import Store


def test_the_default_preset_solves_tennis(cli, all_artifacts):
    """Each kind of CPU rounds differently, and so draws a new run. The bar is one that any seed should clear."""
    assert "Solved after" in cli("fit", "--config=d4pg").out
    assert Store().find("latest").data.metrics["eval/fresh_score"] >= 2.3
    assert json.loads(cli("evaluate", "latest", "--seed=9", "--json").out)["score"] >= 2

"""Libraries read their settings when they are imported, which is before any fixture runs."""

import os
from pathlib import Path

AT_IMPORT = dict(os.environ)


def test_no_library_is_imported_with_the_network_on():
    assert AT_IMPORT["WANDB_MODE"] == "offline"
    assert AT_IMPORT["MLFLOW_DISABLE_TELEMETRY"] == "true"
    assert AT_IMPORT["HF_HUB_OFFLINE"] == "1"


def test_no_two_workers_fill_one_cache(worker_id):
    assert Path(AT_IMPORT["XDG_CACHE_HOME"]).name.endswith(worker_id)

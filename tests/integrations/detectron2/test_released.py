import json

from tests.support import public_api
from tests.support.stored_runs import FIXTURES


def test_released_names_and_arguments_stay():
    part = "writers.integrations.detectron2"
    released = json.loads((FIXTURES / "released-api.json").read_text())[part]
    assert public_api.breaks(released, public_api.describe(part)) == []

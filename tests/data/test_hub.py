from types import SimpleNamespace

import huggingface_hub
import pytest

from paribus.data.errors import DataError
from paribus.data.hub import fetch


@pytest.fixture
def failing_hub(tmp_path, monkeypatch):
    """An empty cache, and a Hub that answers with this status, or not at all."""

    def fail(status=None):
        def model_info(name, timeout):
            error = ConnectionError()
            error.response = SimpleNamespace(status_code=status) if status else None
            raise error

        monkeypatch.setattr(huggingface_hub, "model_info", model_info)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))

    return fail


def test_a_folder_is_taken_as_it_is_and_a_missing_one_is_named(tmp_path):
    assert fetch(str(tmp_path), ["*.json"]) == tmp_path
    with pytest.raises(DataError, match="absent' does not exist"):
        fetch(str(tmp_path / "absent"), ["*.json"])


def test_what_was_fetched_is_served_with_no_network(monkeypatch):
    name = "google/bert_uncased_L-2_H-128_A-2"
    folder = fetch(name, ["vocab.*", "absent.json"])
    assert (folder / "vocab.txt").is_file()
    monkeypatch.setattr(huggingface_hub, "model_info", lambda name, timeout: 1 / 0)
    assert fetch(name, ["vocab.*", "absent.json"]) == folder


@pytest.mark.parametrize(("status", "message"), [(None, "hf download some/model --include 'a'"), (404, "spelling")])
def test_an_uncached_name_says_what_to_do(failing_hub, status, message):
    failing_hub(status)
    with pytest.raises(DataError, match=message):
        fetch("some/model", ["a"])

import os
import socket
import subprocess
import sys
from types import SimpleNamespace

import huggingface_hub
import pytest

from paribus.data.io.errors import DataError
from paribus.data.io.hub import fetch
from paribus.data.tokenizer.tokenizer import Tokenizer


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
    assert fetch(name, ["vocab.*", "absent.json"], needed=["absent.json", "vocab.txt"]) == folder


@pytest.mark.parametrize(("status", "message"), [(None, "hf download some/model --include 'a'"), (404, "spelling")])
def test_an_uncached_name_says_what_to_do(failing_hub, status, message):
    failing_hub(status)
    with pytest.raises(DataError, match=message):
        fetch("some/model", ["a"])


def test_a_network_that_never_answers_is_given_up_on(tmp_path):
    script = "from paribus.data.io import hub; hub._TIMEOUT_S = 0.1; hub.fetch('some/model', ['a'])"
    with socket.create_server(("127.0.0.1", 0)) as silent:
        settings = {"HF_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}", "NO_PROXY": "*", "no_proxy": "*"}
        settings |= {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        result = subprocess.run(
            [sys.executable, "-c", script], env=os.environ | settings, capture_output=True, timeout=60
        )
    assert b"cannot be reached (ReadTimeout)" in result.stderr
    assert b"hf download some/model" in result.stderr


def test_a_cached_config_does_not_pass_for_a_tokenizer(failing_hub, tmp_path):
    failing_hub()
    for name, content in (("refs/main", "0"), ("snapshots/0/tokenizer_config.json", "{}")):
        (tmp_path / "models--some--model" / name).parent.mkdir(parents=True)
        (tmp_path / "models--some--model" / name).write_text(content)
    with pytest.raises(DataError, match="hf download some/model"):
        Tokenizer.load("some/model")

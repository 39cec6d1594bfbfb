from pathlib import Path

import huggingface_hub
import numpy as np
import pytest

from fabsleuth.core.errors import Unavailable
from fabsleuth.core.settings import Settings
from fabsleuth.models.embedder import TOKENIZER_FILE, SearchSettings, load_embedder


def settings(tmp_path, embedder):
    return Settings.load(tmp_path, search={"embedder": str(embedder)})


def test_a_folder_gives_repeatable_unit_vectors(tmp_path):
    cached = huggingface_hub.try_to_load_from_cache(SearchSettings().embedder, TOKENIZER_FILE)
    if not isinstance(cached, str):
        pytest.skip("needs the default embedder, which the first search downloads")
    embedder = load_embedder(settings(tmp_path, Path(cached).parent))
    vectors = embedder.embed(["the die is cracked", "a fractured chip", "yield by lot " * 500, ""])
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)
    assert vectors[0] @ vectors[1] > vectors[0] @ vectors[2] + 0.2
    assert np.array_equal(embedder.embed(["a fractured chip"])[0], vectors[1])


def test_each_failure_gives_its_reason(tmp_path, monkeypatch):
    requests = []

    def offline(url, timeout):
        requests.append(url)
        raise ConnectionError("no route")

    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", offline)
    for embedder, reason in [
        ("none", "switched off"),
        (tmp_path, "lacks the model"),
        *[("a/b", "no route")] * 2,
    ]:
        with pytest.raises(Unavailable, match=reason):
            load_embedder(settings(tmp_path, embedder))
    assert len(requests) == 1

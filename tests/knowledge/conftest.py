import zlib

import numpy as np
import pytest

from fabsleuth.core.settings import Settings
from fabsleuth.core.table import read_tables
from fabsleuth.core.tool import find_tool
from fabsleuth.knowledge import index, job_import
from fabsleuth.lab import Lab


class WordCounter:
    """Stands in for the embedder: texts are alike as far as they share words."""

    name = "word-counter"

    def __init__(self):
        self.texts = []

    def embed(self, texts):
        self.texts += texts
        vectors = np.full((len(texts), 64), 0.01, np.float32)
        for vector, text in zip(vectors, texts, strict=True):
            for word in text.lower().split():
                vector[zlib.crc32(word.encode()) % 64] += 1
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.fixture
def word_counter(monkeypatch):
    embedder = WordCounter()
    monkeypatch.setattr(index, "load_embedder", lambda settings: embedder)
    return embedder


@pytest.fixture
def load_jobs(lab, tmp_path):
    def load(text, name="jobs.csv"):
        path = tmp_path / name
        path.write_text(text, "utf-8")
        return job_import.load(lab, path, read_tables(path, Settings.load(lab.root)))

    return load


@pytest.fixture
def call(lab):
    return lambda name, **arguments: find_tool(name).call(lab, arguments)


@pytest.fixture
def second_lab(lab):
    """The same workspace, as another process has it."""
    opened = Lab.open(lab.settings)
    yield opened
    opened.close()

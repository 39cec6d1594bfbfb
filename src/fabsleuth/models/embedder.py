"""Sentence embeddings from a small ONNX model, on the CPU."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fabsleuth.core.errors import Unavailable
from fabsleuth.core.settings import Section, Settings

Vectors = NDArray[np.float32]

MODEL_FILE, TOKENIZER_FILE = "onnx/model_quantized.onnx", "tokenizer.json"
FOLDER_MODEL_FILES = (MODEL_FILE, "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
MOST_TOKENS = 256
HUB_WAIT_SECONDS = 5

_loading = threading.Lock()


class SearchSettings(Section):
    """`[search]`.

    Attributes:
        embedder: A Hugging Face name, a folder, or "none".
        index_folder: The search index. Hosts that share a workspace each keep it on a local disk.
    """

    embedder: str = "Xenova/all-MiniLM-L6-v2"
    index_folder: Path = Path("index")


class Embedder:
    """A mean-pooled sentence model. Safe across threads."""

    def __init__(self, name: str, model: Path, tokenizer: Path) -> None:
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.name = name
        self._session = onnxruntime.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])
        self._inputs = [given.name for given in self._session.get_inputs()]
        vocabulary = Tokenizer.from_file(tokenizer)
        vocabulary.padding = None
        vocabulary.truncation = Truncation(MOST_TOKENS)
        self._tokenizer = vocabulary.compile()

    def embed(self, texts: Sequence[str]) -> Vectors:
        """One unit vector a text, shaped (texts, dimensions). Only the first 256 tokens count."""
        # A quantized model scales each batch by its largest value, so a batched text's vector would
        # depend on its neighbours. One text a run is repeatable, and wastes nothing on padding.
        if len(texts) <= 1:
            return self._embed_one(texts[0] if texts else "")[np.newaxis][: len(texts)]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return np.stack(list(pool.map(self._embed_one, texts)))

    def _embed_one(self, text: str) -> Vectors:
        ids = np.array([self._tokenizer.encode(text[: MOST_TOKENS * 20]).ids], dtype=np.int64)
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        tokens = self._session.run(None, {name: known[name] for name in self._inputs})[0][0]
        vector: Vectors = tokens.mean(axis=0, dtype=np.float32)
        vector /= np.linalg.norm(vector)
        return vector


def load_embedder(settings: Settings) -> Embedder:
    """The configured embedder, loaded once a process. Raises Unavailable with the reason."""
    name = settings.section("search", SearchSettings).embedder
    if name.casefold() == "none":
        raise Unavailable('The embedder is switched off ([search] embedder = "none").')
    folder = settings.workspace / Path(name).expanduser()
    with _loading:
        loaded = _load(name, folder if folder.is_dir() else None)
    if isinstance(loaded, str):
        raise Unavailable(loaded)
    return loaded


@cache
def _load(name: str, folder: Path | None) -> Embedder | str:
    """The embedder or why there is none, so that an offline process asks the hub only once."""
    # Both libraries report usage to their makers unless told otherwise before they are imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        return Embedder(name, *(_in_folder(folder) if folder else _from_hub(name)))
    except Exception as error:  # onnxruntime's and the hub's errors share no narrower base class
        reason = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
        return (
            f"The embedder {name} could not be loaded: {reason}. With no internet, set [search] embedder "
            f"to a folder that holds {TOKENIZER_FILE} and {MODEL_FILE}."
        )


def _in_folder(folder: Path) -> tuple[Path, Path]:
    models = [folder / name for name in FOLDER_MODEL_FILES if (folder / name).is_file()]
    if not models or not (folder / TOKENIZER_FILE).is_file():
        raise FileNotFoundError(f"{folder} lacks the model or its tokenizer")
    return models[0], folder / TOKENIZER_FILE


def _from_hub(name: str) -> tuple[Path, Path]:
    import huggingface_hub as hub

    def fetch(file: str) -> Path:
        path = hub.try_to_load_from_cache(name, file)
        if not isinstance(path, str):
            # A download retries for half a minute when offline; this request fails at once.
            hub.get_hf_file_metadata(hub.hf_hub_url(name, file), timeout=HUB_WAIT_SECONDS)
            path = hub.hf_hub_download(name, file)
        return Path(path)

    return fetch(MODEL_FILE), fetch(TOKENIZER_FILE)

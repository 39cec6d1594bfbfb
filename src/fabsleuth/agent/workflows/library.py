"""The built-in workflows and the lab's own, with the router that is learned from them."""

import contextlib
import hashlib
import tomllib
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import platformdirs
from pydantic import ValidationError

from fabsleuth.agent.workflows import router
from fabsleuth.agent.workflows.workflow import Workflow
from fabsleuth.core.errors import InputError, Unavailable
from fabsleuth.core.tool import describe_invalid
from fabsleuth.lab import Lab
from fabsleuth.models.embedder import Embedder, load_embedder
from fabsleuth.store.artifacts import whole_file

BUILT_IN = Path(__file__).with_name("builtin")
COMMON_WORDS = Path(__file__).with_name("common_words.txt")


class Library:
    def __init__(self, files: tuple[Path, ...], embedder: Embedder | None) -> None:
        self.embedder = embedder
        self.workflows = {workflow.name: workflow for workflow in map(read_workflow, files)}

    @cached_property
    def vocabulary(self) -> frozenset[str]:
        """Ordinary words of questions, which are not taken for names."""
        examples = " ".join(example for workflow in self.workflows.values() for example in workflow.examples)
        return frozenset(
            word for word in router.words(f"{examples} {COMMON_WORDS.read_text('utf-8')}") if word.isalpha()
        )

    def rank(self, masked: str) -> list[tuple[Workflow, float]]:
        """Every workflow with the probability that it fits, the likeliest first."""
        embedding = self.embedder.embed([router.readable(masked)])[0] if self.embedder else None
        chances = self._router.probabilities(masked, embedding).tolist()
        return sorted(zip(self.workflows.values(), chances, strict=True), key=lambda pair: -pair[1])

    @cached_property
    def _router(self) -> router.Router:
        """Trained once for each set of examples, and kept in the user's cache."""
        pairs = [
            (text, label) for label, flow in enumerate(self.workflows.values()) for text in flow.examples
        ]
        recipe = repr((pairs, self.embedder and self.embedder.name, Path(router.__file__).read_bytes()))
        path = (
            platformdirs.user_cache_path("fabsleuth")
            / f"router-{hashlib.sha256(recipe.encode()).hexdigest()[:16]}.npz"
        )
        if path.is_file():
            with np.load(path) as stored:
                return router.Router(**stored)
        examples, labels = zip(*pairs, strict=True)
        embeddings = (
            self.embedder.embed([router.readable(text) for text in examples]) if self.embedder else None
        )
        trained = router.Router.train(examples, labels, embeddings)
        with contextlib.suppress(OSError), whole_file(path) as partial, partial.open("wb") as file:
            np.savez(file, **vars(trained))
        return trained


def library(lab: Lab) -> Library:
    """The library as it is now. A file in the workspace's `workflows` folder adds one or replaces one by name."""
    files = (*sorted(BUILT_IN.glob("*.toml")), *sorted((lab.root / "workflows").glob("*.toml")))
    return _library(files, tuple(file.stat().st_mtime_ns for file in files), lab.shared(_embedder))


def read_workflow(path: Path) -> Workflow:
    try:
        return Workflow.model_validate({"name": path.stem} | tomllib.loads(path.read_text("utf-8-sig")))
    except ValidationError as error:
        raise InputError(f"{path}: {describe_invalid(error)}") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


@lru_cache(maxsize=4)
def _library(files: tuple[Path, ...], _modified: tuple[int, ...], embedder: Embedder | None) -> Library:
    return Library(files, embedder)


def _embedder(lab: Lab) -> Embedder | None:
    try:
        return load_embedder(lab.settings)
    except Unavailable:
        return None

"""The built-in workflows and the lab's own, with the router that is learned from them."""

import contextlib
import hashlib
import os
import tomllib
from functools import cached_property, lru_cache
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import platformdirs
from pydantic import ValidationError

from fabsleuth.agent.teaching.matching import Matcher
from fabsleuth.agent.workflows import router
from fabsleuth.agent.workflows.vocabulary import Vocabulary
from fabsleuth.agent.workflows.workflow import Workflow
from fabsleuth.core.errors import InputError, Unavailable
from fabsleuth.core.tool import describe_invalid
from fabsleuth.lab import Lab
from fabsleuth.models.embedder import Embedder, SearchSettings, load_embedder
from fabsleuth.store.artifacts import whole_file

BUILT_IN = Path(__file__).with_name("builtin")
# Routers of other labs, embedders or versions that are kept beside the one in use.
_KEPT_ROUTERS = 6
Ranked = list[tuple[Workflow, float]]


class Library:
    def __init__(self, files: tuple[Path, ...], embedder: Embedder | None) -> None:
        self.embedder = embedder
        self.workflows = {workflow.name: workflow for workflow in map(read_workflow, files)}
        self._routed = [workflow for workflow in self.workflows.values() if not workflow.taught]

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.workflows.values())

    def rank(self, masked: str) -> Ranked:
        """Every workflow with the probability that it fits, the likeliest first."""
        embedding = self.embedder.embed([router.readable(masked)])[0] if self.embedder else None
        chances = self._router.probabilities(masked, embedding).tolist()
        ranked = sorted(zip(self._routed, chances, strict=True), key=lambda pair: -pair[1])
        taught = self._matcher.match(masked, ranked)
        return certainly(taught, ranked) if taught else ranked

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher(list(self.workflows.values()), self.embedder)

    @cached_property
    def _router(self) -> router.Router:
        """Trained once for each set of examples, and kept in the user's cache."""
        pairs = [(text, label) for label, flow in enumerate(self._routed) for text in flow.examples]
        recipe = repr((pairs, self.embedder and self.embedder.name, router.recipe())).encode()
        folder = platformdirs.user_cache_path("fabsleuth")
        path = folder / f"router-{hashlib.sha256(recipe).hexdigest()[:16]}.npz"
        # A file that is missing or damaged is made again.
        with contextlib.suppress(OSError, ValueError, BadZipFile), path.open("rb") as file:
            return router.Router(**np.load(file))
        examples, labels = zip(*pairs, strict=True)
        sentences = [router.readable(text) for text in examples]
        trained = router.Router.train(
            examples, labels, self.embedder.embed(sentences) if self.embedder else None
        )
        with contextlib.suppress(OSError):
            with whole_file(path) as partial, partial.open("wb") as written:
                np.savez(written, **vars(trained))
            for old in sorted(folder.glob("router-*.npz"), key=os.path.getmtime)[: -_KEPT_ROUTERS - 1]:
                old.unlink()
        return trained


def certainly(workflow: Workflow, ranked: Ranked) -> Ranked:
    return [(workflow, 1.0), *((other, 0.0) for other, _ in ranked)]


def library(lab: Lab) -> Library:
    """The library as it is now. A file in the workspace's `workflows` folder adds or replaces a workflow."""
    own = tuple(sorted((lab.root / "workflows").glob("*.toml")))
    return _library(own, tuple(file.stat().st_mtime_ns for file in own), _embedder(lab))


def read_workflow(path: Path) -> Workflow:
    try:
        return Workflow.model_validate({"name": path.stem} | tomllib.loads(path.read_text("utf-8-sig")))
    except ValidationError as error:
        raise InputError(f"{path}: {describe_invalid(error)}") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


@lru_cache(maxsize=4)
def _library(own: tuple[Path, ...], _modified: tuple[int, ...], embedder: Embedder | None) -> Library:
    return Library((*sorted(BUILT_IN.glob("*.toml")), *own), embedder)


def _embedder(lab: Lab) -> Embedder | None:
    if lab.settings.section("search", SearchSettings).embedder.casefold() == "none":
        return None
    try:
        return load_embedder(lab.settings)
    except Unavailable as error:
        lab.notice(f"Questions are routed by their words alone. {error}")
        return None

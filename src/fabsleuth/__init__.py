"""An on-premises investigator for semiconductor failure analysis and yield."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fabsleuth.core.errors import FabsleuthError
    from fabsleuth.core.finding import Finding
    from fabsleuth.core.run import Run
    from fabsleuth.core.tool import tool
    from fabsleuth.imaging.pipeline import segment_voids
    from fabsleuth.lab import Lab
    from fabsleuth.testdata.scope import Scope
    from fabsleuth.testdata.spatial.classifier import classify_wafer_maps
    from fabsleuth.workspace import Workspace

# ONNX Runtime uploads telemetry unless this is set before its first import (see its Privacy.md).
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = [
    "FabsleuthError",
    "Finding",
    "Lab",
    "Run",
    "Scope",
    "Workspace",
    "classify_wafer_maps",
    "segment_voids",
    "tool",
]

# Imported on first use, so that the command line starts quickly.
_HOMES = {
    "FabsleuthError": "core.errors",
    "Finding": "core.finding",
    "Lab": "lab",
    "Run": "core.run",
    "Scope": "testdata.scope",
    "Workspace": "workspace",
    "classify_wafer_maps": "testdata.spatial.classifier",
    "segment_voids": "imaging.pipeline",
    "tool": "core.tool",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fabsleuth' has no attribute '{name}'")
    return getattr(import_module(f"fabsleuth.{_HOMES[name]}"), name)

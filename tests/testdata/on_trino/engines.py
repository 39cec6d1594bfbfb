from dataclasses import replace

import pytest


def on(lab, url, **more):
    """The lab on the Trino at `url`, or with None on DuckDB."""
    settings = lab.settings.model_copy(update={"trino": {"url": url, **more} if url else {}})
    return replace(lab, settings=settings, notices=[])


def nearly(value):
    """Sums of doubles depend on their order, so floats may differ from the ninth digit. Nothing else may."""
    if isinstance(value, dict):
        return {key: nearly(item) for key, item in value.items()}
    if isinstance(value, list):
        return [nearly(item) for item in value]
    return pytest.approx(value, rel=1e-9, abs=1e-13) if isinstance(value, float) else value

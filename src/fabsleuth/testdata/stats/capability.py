"""Process capability, with one limit or two."""

from statistics import NormalDist


def cpk(mean: float | None, sigma: float | None, low: float | None, high: float | None) -> float | None:
    """From the mean to the nearest limit, in units of three sigma. None without spread or limits."""
    if mean is None or not sigma:
        return None
    margins = [sign * (limit - mean) for sign, limit in ((-1, low), (1, high)) if limit is not None]
    return min(margins) / (3 * sigma) if margins else None


def cp(sigma: float | None, low: float | None, high: float | None) -> float | None:
    """The width of the limits in units of six sigma, which needs both."""
    return (high - low) / (6 * sigma) if sigma and low is not None and high is not None else None


def normal_scores(ranks: list[int], size: int) -> list[float]:
    """Where the values of these ranks (from 1) would lie in a normal sample, by Blom's formula."""
    return [NormalDist().inv_cdf((rank - 0.375) / (size + 0.25)) for rank in ranks]

"""How often one caller may call."""

import math
import time
from collections.abc import Callable

_MINUTE = 60


class Rate:
    """A minute's requests may come at once, and are then earned back evenly. For the event loop's thread."""

    def __init__(self, per_minute: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.per_minute = per_minute
        self._clock = clock
        self._paid_off_at: dict[str, float] = {}
        self._swept_at = clock()

    def wait(self, caller: str) -> int:
        """0 if the request may go ahead, which counts it, or else the seconds until one may."""
        now = self._clock()
        if now - self._swept_at > _MINUTE:
            self._paid_off_at = {name: due for name, due in self._paid_off_at.items() if due > now}
            self._swept_at = now
        due = max(self._paid_off_at.get(caller, now), now) + _MINUTE / self.per_minute
        if (early := round(due - now - _MINUTE, 6)) > 0:
            return math.ceil(early)
        self._paid_off_at[caller] = due
        return 0

"""The simulated products: their wafers, test programs and e-test parameters."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

SITES = 4
CONTACT_BIN = 2
HARD_BINS = {
    1: "PASS",
    2: "OPEN_SHORT",
    3: "LEAKAGE",
    4: "IDDQ",
    5: "IO_LEVELS",
    6: "ANALOG",
    7: "SPEED",
    8: "SRAM",
    9: "ADC",
}
# Name: nominal value, standard deviation, unit.
ETEST = {
    "VTH_N": (0.45, 0.008, "V"),
    "VTH_P": (-0.47, 0.009, "V"),
    "IDSAT_N": (610.0, 11.0, "uA/um"),
    "IDSAT_P": (290.0, 6.0, "uA/um"),
    "RS_POLY": (310.0, 5.0, "ohm/sq"),
    "RS_M1": (0.085, 0.002, "ohm/sq"),
    "RC_VIA1": (4.2, 0.15, "ohm"),
    "TOX": (2.9, 0.02, "nm"),
    "BV_OX": (7.8, 0.12, "V"),
    "CAP_MIM": (1.5, 0.015, "fF/um2"),
}


class Measurement(NamedTuple):
    """A test. Limits are in standard deviations from the mean, and `follows` is an e-test parameter."""

    name: str
    unit: str
    mean: float
    sigma: float
    low: float | None
    high: float | None
    hard_bin: int
    follows: str | None = None
    skewed: bool = False

    def reading(self, z: NDArray[np.float64] | float) -> NDArray[np.float64]:
        """The value in base units; a skewed test is log-normal."""
        spread = np.asarray(z) * self.sigma
        return np.asarray(self.mean * np.exp(spread / self.mean) if self.skewed else self.mean + spread)


_PROGRAM = [
    Measurement("CONT_VDD", "V", -0.55, 0.02, -12, 12, 2),
    Measurement("CONT_IO", "V", -0.62, 0.02, -12, 12, 2),
    Measurement("IIL_LEAK", "A", 12e-9, 3e-9, None, 3.9, 3, skewed=True),
    Measurement("IIH_LEAK", "A", 15e-9, 3.5e-9, None, 3.9, 3, skewed=True),
    Measurement("IDDQ", "A", 18e-6, 4e-6, None, 3.4, 4, "VTH_N", skewed=True),
    Measurement("IDDQ_STRESS", "A", 2e-6, 0.2e-6, None, 20, 4),
    Measurement("IDD_ACTIVE", "A", 42e-3, 1.2e-3, -4, 3.6, 4),
    Measurement("VOH", "V", 2.62, 0.055, -4, None, 5),
    Measurement("VOL", "V", 0.22, 0.025, None, 3.6, 5, "RC_VIA1"),
    Measurement("VIH", "V", 1.65, 0.04, None, 4.5, 5),
    Measurement("VREF", "V", 1.2, 0.004, -3.3, 3.3, 6),
    Measurement("LDO_VOUT", "V", 1.8, 0.012, -3.8, 3.8, 6),
    Measurement("IBIAS", "A", 10e-6, 0.2e-6, -3.5, 3.5, 6, "RS_POLY"),
    Measurement("OSC_FREQ", "Hz", 16e6, 0.12e6, -3.6, 3.6, 7, "CAP_MIM"),
    Measurement("FMAX", "Hz", 240e6, 6e6, -3.4, None, 7, "VTH_P"),
    Measurement("TPD", "s", 4.1e-9, 0.11e-9, None, 3.8, 7),
    Measurement("SRAM_VMIN", "V", 0.78, 0.018, None, 3.6, 8),
    Measurement("SRAM_RETENTION", "V", 0.52, 0.015, None, 4.2, 8),
    Measurement("ADC_INL", "LSB", 0.9, 0.14, None, 3.8, 9),
    Measurement("ADC_OFFSET", "V", 0.0, 0.6e-3, -3.7, 3.7, 9),
]
NAMED_TESTS = len(_PROGRAM)


@dataclass(frozen=True)
class Product:
    """`x`, `y`, `radius` (0 centre, 1 edge), `site` and `touchdown` describe the dies in test order."""

    name: str
    package: str
    tests: list[Measurement]
    defect_rate: float
    x: NDArray[np.int64]
    y: NDArray[np.int64]
    radius: NDArray[np.float64]
    site: NDArray[np.int64]
    touchdown: NDArray[np.int64]

    def index(self, test: str) -> int:
        return next(index for index, known in enumerate(self.tests) if known.name == test)


def make_product(number: int, dies: int, tests: int) -> Product:
    """A round wafer of about `dies` dies, probed 2 × 2 in a serpentine."""
    reach = np.sqrt(dies / np.pi)
    across = int(2 * reach) + 1 + number % 2
    y, x = np.mgrid[:across, :across].reshape(2, -1)
    radius = np.hypot(x - (across - 1) / 2, y - (across - 1) / 2) / reach
    x, y, radius = (values[radius <= 1] for values in (x, y, radius))
    row, site = y // 2, 1 + x % 2 + 2 * (y % 2)
    touchdown = np.unique(row * 2 * across + np.where(row % 2, -(x // 2), x // 2), return_inverse=True)[1]
    order = np.lexsort((site, touchdown))
    pins = [Measurement(f"PIN{pin:05d}_VOL", "V", 0.2, 0.02, -7, 7, 5) for pin in range(tests - NAMED_TESTS)]
    return Product(
        name=f"SYN{number + 1}00",
        package=("QFN-48", "BGA-256")[number % 2],
        tests=_PROGRAM + pins,
        defect_rate=(0.028, 0.045)[number % 2],
        x=x[order] + 1,
        y=y[order] + 1,
        radius=radius[order],
        site=site[order],
        touchdown=touchdown[order],
    )

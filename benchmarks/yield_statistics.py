"""How often the tests behind trends and comparisons cry wolf, and how often they find what is there.

The series are simulated lot yields: steady, with a long lower tail, or with a wild lot in every twelve.
"""

import numpy as np

from fabsleuth.testdata.stats import differences, series

# No threshold was set on this seed.
SEED, TRIALS, ALPHA = 20_270, 600, 0.05
# The false-alarm rate, and two standard errors of its estimate.
MOST_ALARMS = ALPHA + 2 * (ALPHA * (1 - ALPHA) / TRIALS) ** 0.5
rng = np.random.default_rng(SEED)
NOISES = {
    "normal": lambda size: rng.normal(94, 1, size),
    "skewed": lambda size: 100 - rng.lognormal(1.2, 0.6, size),
    "wild lots": lambda size: rng.normal(94, 1, size) - 12 * (rng.random(size) < 1 / 12),
}


def rate(trial):
    return np.mean([trial() for _ in range(TRIALS)])


def alarms(what, trial):
    found = rate(trial)
    verdict = "met" if found <= MOST_ALARMS else "MISSED"
    print(f"False alarms, {what:44} {100 * found:5.1f} %  about 5 %  {verdict}", flush=True)


def main():
    for name, noise in NOISES.items():
        for size in (6, 10, 30):
            alarms(f"trend, {size} lots, {name}", lambda n=noise, s=size: series.movement(n(s)).p < ALPHA)
        # One wild lot against the rest is no false alarm.
        for sizes in [(1, 15)] * (name != "wild lots") + [(2, 15), (4, 4), (4, 20), (12, 12)]:
            what = f"{sizes[0]} against {sizes[1]} lots, {name}"
            alarms(
                what, lambda n=noise, s=sizes: differences.unpaired(*map(n, s), percentages=True).p < ALPHA
            )
    normal = NOISES["normal"]

    def step():
        found = series.movement(normal(20) - 3 * (np.arange(20) >= 14))
        return found.p < ALPHA and found.kind == "step" and abs(found.at - 14) <= 1

    trials = {
        "a 3 sigma step in 20 lots, placed within one lot": step,
        "a 4 sigma drift over 10 lots": lambda: series.movement(normal(10) - np.linspace(0, 4, 10)).p < ALPHA,
        "a 2 sigma gap, 6 against 6 lots": lambda: differences.unpaired(normal(6), normal(6) + 2).p < ALPHA,
    }
    for what, trial in trials.items():
        print(f"Found, {what:51} {100 * rate(trial):5.1f} %")


if __name__ == "__main__":
    main()

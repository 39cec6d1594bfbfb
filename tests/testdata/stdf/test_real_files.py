import pytest

from fabsleuth.testdata import stdf
from tests.stdf_records import query

# Insertions, good ones, units, results and the sum of their valid values, by stdf-convert 0.3.0.
FILES = {
    "93000-soc-9b7785.stdf": (3, 3, 3, 159, 126.07736791606658),
    "a530-2d8e71.stdf.bz2": (1569, 1389, 1456, 52403, 459842044.6302733),
    "catalyst-c9b24f.stdf.gz": (336, 263, 336, 36254, 8229.066107861485),
    "d-10-7f5d48.stdf": (1, 0, 1, 3620, 2906869.136584544),
    "d-10-de7057.std": (1, 1, 1, 227, 83497.42508755391),
    "integraflex-5ae8fb.stdf": (400, 398, 400, 91200, 3158230128361.117),
}


@pytest.mark.parametrize("name", FILES)
def test_totals_equal_another_readers(lab, shared_data, name):
    assert stdf.load(lab, shared_data / "stdf" / name).status == "added"
    [parts] = query(lab, "SELECT count(*), countif(passed), countif(is_final) FROM parts")
    [results] = query(lab, "SELECT count(*), fsum(value) FROM results")
    assert (*parts, *results) == pytest.approx(FILES[name], rel=1e-12)

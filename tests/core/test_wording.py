from fabsleuth.core.wording import nearest


def test_two_swapped_digits_are_the_nearest_name():
    lots = [f"A{number}" for number in range(101, 133)]
    assert nearest("a310", lots)[0] == "A130"
    assert len(set(nearest("A310", lots))) == 3

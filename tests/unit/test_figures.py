"""Numbers of any size stay readable."""

from random import Random

import pytest

from mage.core.figures import readable


@pytest.mark.parametrize(
    ("value", "ci95", "text"),
    [
        (0.23333, 0.012, "0.233 ±0.012"),
        (0.00004, None, "0.0000400"),
        (4_000_000, 12_345.6, "4,000,000 ±12,346"),
        (0.08, 0.02, "0.080 ±0.020"),
        (-49.1234, None, "-49.123"),
        (-1e-9, 0.5, "0.000 ±0.500"),
        (4_000_000, 0.02, "4,000,000 ±0.0200"),
        (3e-12, None, "3.00e-12"),
        (0, 0, "0.000"),
        (None, None, "-"),
    ],
)
def test_examples(value, ci95, text):
    assert readable(value, ci95) == text


def test_any_number_reads_back_within_5_percent():
    rng = Random(0)
    for _ in range(1000):
        value = rng.choice((-1, 1)) * 10 ** rng.uniform(-30, 30)
        text = readable(value, signed=True)
        assert len(text) <= 19 and float(text.replace(",", "")) == pytest.approx(value, rel=0.05, abs=0)

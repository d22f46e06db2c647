from pathlib import Path

import pytest

from tests.fuzz.targets import SEEDS, sample_policy


@pytest.mark.parametrize("check", SEEDS)
def test_a_target_holds_for_its_seeds_and_for_all_that_fuzzing_has_found(check):
    found = Path(__file__).parent.glob(f"found/{check.__name__}-*")
    for data in (*SEEDS[check], *(path.read_bytes() for path in found)):
        check(data)


def test_the_sample_policy_loads():
    assert list(sample_policy().services) == ["a", "b", "c"]

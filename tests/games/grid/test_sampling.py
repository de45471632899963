import math

import numpy as np
import pytest

from combatrl.games.bitsets import NO_MEMBER, find_next_member, make_bitsets, set_membership
from combatrl.games.grid.sampling import compute_log


def test_log_agrees_with_the_standard_library():
    edges = [1, 1 - 2**-53, 2**-53, 0.5, math.sqrt(0.5), math.nextafter(math.sqrt(0.5), 0)]
    for value in [*edges, *np.random.default_rng(0).random(2000) ** 4]:
        assert compute_log(value) == pytest.approx(math.log(value), rel=1e-15, abs=0)


@pytest.mark.parametrize("members", [[], [0, 31, 32, 127], list(range(128))])
def test_bitset_yields_its_members_in_order(members):
    (bitset,) = make_bitsets(1, 128)
    for index in [*reversed(members), 70]:
        set_membership(bitset, index, True)
    set_membership(bitset, 70, 70 in members)
    assert [find_next_member(bitset, index) for index in [-1, *members]] == [*members, NO_MEMBER]

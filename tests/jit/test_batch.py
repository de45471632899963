from collections import namedtuple

import numba
import numpy as np

from combatrl.jit.batch import _infer_type

Pair = namedtuple("Pair", "first second")


def test_cached_argument_types_equal_those_of_numba():
    matrix, read_only = np.zeros((3, 4)), np.zeros((3, 4))
    read_only.flags.writeable = False
    arrays = matrix, matrix.T, matrix[:, ::2], matrix[0], read_only, matrix.astype(np.float32)
    records = [np.zeros(2, np.dtype("i1,f8", align=align)) for align in (False, True)]
    for value in (*arrays, *records, (), (1, 2), Pair(matrix, matrix), (1.0, Pair(True, arrays))):
        assert _infer_type(value) == numba.typeof(value)

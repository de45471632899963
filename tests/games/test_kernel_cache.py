import importlib.util
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

SOURCE = """
from combatrl.jit.decorators import copy_bytes, kernel

@kernel
def read_last(values, step):
    return values[len(values) - 1 + step]

@kernel
def copy_array(target, source):
    copy_bytes(target, 0, source, 0, source.nbytes)
"""


@pytest.fixture
def load_module():
    """Return a function that re-imports the module, as a new process would."""
    Path("rules.py").write_text(SOURCE)

    def import_module():
        spec = importlib.util.spec_from_file_location("rules", Path("rules.py").resolve())
        sys.modules["rules"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    yield import_module
    del sys.modules["rules"]


def test_concurrent_compilations_of_different_signatures_do_not_collide(load_module, monkeypatch):
    first, second = load_module(), load_module()
    saved = []
    for module, values in ((first, np.array([1.5])), (second, np.array([7], np.uint8))):
        module.read_last(values, 0)
        # Remove the files, so that neither module reads the other's cache.
        saved += [(path, path.read_bytes()) for path in Path().rglob("*.nb?")]
        for path in Path().rglob("*.nb?"):
            path.unlink()
    for path, content in saved:
        path.write_bytes(content)
    read_last = load_module().read_last
    assert (read_last(np.array([1.5]), 0), read_last(np.array([7], np.uint8), 0)) == (1.5, 7)
    assert sum(read_last.stats.cache_hits.values()) == 2


@pytest.mark.parametrize("has_user_cache", [True, False])
def test_read_only_install_uses_user_cache_directory(load_module, monkeypatch, has_user_cache):
    # A regular file at this path blocks directory creation even for root.
    Path("__pycache__").touch()
    monkeypatch.setenv(
        "XDG_CACHE_HOME", os.path.abspath("home" if has_user_cache else "__pycache__")
    )
    for hits in (0, has_user_cache):
        read_last = load_module().read_last
        assert (read_last(np.array([3]), 0), sum(read_last.stats.cache_hits.values())) == (3, hits)


def test_truncated_cache_file_triggers_recompilation(load_module):
    load_module().read_last(np.array([3]), 0)
    (path,) = Path().rglob("*.nbc")
    path.write_bytes(path.read_bytes()[:500])
    assert load_module().read_last(np.array([4]), 0) == 4


def test_bounds_check_flag_is_part_of_cache_key(load_module):
    module = load_module()
    module.read_last(np.zeros(2), 0), module.copy_array(np.zeros(2), np.zeros(2))
    program = """
import numpy as np, pytest, rules
pytest.raises(IndexError, rules.read_last, np.zeros(2), 1)
pytest.raises(IndexError, rules.copy_array, np.zeros(2), np.zeros(3))
"""
    subprocess.run(
        [sys.executable, "-c", program], env=os.environ | {"NUMBA_BOUNDSCHECK": "1"}, check=True
    )


@pytest.mark.parametrize(("offset", "factor", "expected"), [(2, 10, 32), (1, 100, 301)])
def test_changed_helper_or_constant_invalidates_cache(load_module, offset, factor, expected):
    def load_kernel(offset, factor):
        Path("helpers.py").write_text(
            f"from combatrl.jit.decorators import helper\n@helper\n"
            f"def scale(x): return x * {factor}"
        )
        module = load_module()
        vars(module).update(OFFSET=offset, scale=runpy.run_path("helpers.py")["scale"])
        return module.affine

    Path("rules.py").write_text(SOURCE + "@kernel\ndef affine(x): return scale(x) + OFFSET")
    assert load_kernel(1, 10)(3) == 31
    assert load_kernel(offset, factor)(3) == expected

"""Our version, and those that results depend on."""

import platform
from importlib.metadata import version

VERSION = version("combatrl")
_PACKAGES = ("combatrl", "gymnasium", "numba", "numpy", "ray", "torch")


def get_package_versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in _PACKAGES}}

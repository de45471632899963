"""Stops an install on a Python that is too new, before pip tries to compile the dependencies."""

import sys
from pathlib import Path

from hatchling.metadata.plugin.interface import MetadataHookInterface


class PythonVersionCheck(MetadataHookInterface):
    def update(self, metadata: dict) -> None:
        supported = Path(self.root, ".python-version").read_text().strip()
        actual = f"{sys.version_info[0]}.{sys.version_info[1]}"
        if actual != supported:
            sys.exit(
                f"CombatRL needs Python {supported}, the newest that Ray has a build for, and this "
                f"is Python {actual}. Run `make install`, or make an environment with "
                f"`uv venv --python {supported}`."
            )
        metadata["classifiers"] = [f"Programming Language :: Python :: {supported}"]

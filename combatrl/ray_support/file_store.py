"""Sends files to workers through the cluster's key-value store. Imports no Ray."""

import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from combatrl.system.cluster_files import Files


@contextmanager
def publish_files(name: str, files: Files) -> Iterator[None]:
    """Without a running Ray there is no worker, and this does nothing."""
    if not (store := _get_store()):
        yield
        return
    store._internal_kv_put(key := _get_key(name), pickle.dumps(dict(files)))
    try:
        yield
    finally:
        store._internal_kv_del(key)


def fetch_files(name: str) -> Files | None:
    content = (store := _get_store()) and store._internal_kv_get(_get_key(name))
    return pickle.loads(content) if content else None


def _get_store() -> Any:
    store = sys.modules.get("ray.experimental.internal_kv")
    return store if store and sys.modules["ray"].is_initialized() else None


def _get_key(name: str) -> str:
    return f"combatrl:{sys.modules['ray'].get_runtime_context().get_job_id()}:{name}"

"""Importing this module pauses garbage collection while a command or a Ray worker starts.

torch and RLlib create a million long-lived objects on import, which the collector would scan
repeatedly.
"""

import atexit
import gc
import threading

_PAUSE_SECONDS = 8


def _resume_collection() -> None:
    gc.freeze()
    gc.enable()


gc.disable()
_timer = threading.Timer(_PAUSE_SECONDS, _resume_collection)
_timer.daemon = True
_timer.start()
atexit.register(gc.freeze)

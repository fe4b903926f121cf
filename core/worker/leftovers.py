"""Finds what a point has left in the process that cannot be undone, so that the next point gets a new worker."""

import atexit
import os
import signal
import sys
import threading
import traceback

import torch

from gpubench.tracebacks import is_user_file

_LAST_WAIT_S = 1.0


class Leftovers:
    """Notes the state of the process before a point, to compare it with the state afterwards."""

    def __init__(self) -> None:
        self._threads = threading.enumerate()
        self._modes = _modes()

    def are_harmful(self) -> bool:
        """Tells whether the point has left a thread, an alarm or a mode behind, or closed a standard stream."""
        new_threads = [thread for thread in threading.enumerate() if thread not in self._threads]
        return any(map(_runs_user_code, new_threads)) or _modes() != self._modes


def limit_wait_for_threads(status: int) -> None:
    """Ends the process, after its exit handlers, if Python is still waiting for a thread a moment from now."""

    def leave() -> None:
        main = threading.main_thread()
        if any(thread is not main and not thread.daemon for thread in threading.enumerate()):
            atexit._run_exitfuncs()
            os._exit(status)

    timer = threading.Timer(_LAST_WAIT_S, leave)
    timer.daemon = True
    timer.start()


def _modes() -> list[bool]:
    autocast = [torch.is_autocast_enabled(device) for device in ("cpu", "cuda")]
    closed = [stream is None or getattr(stream, "closed", False) for stream in (sys.stdout, sys.stderr)]
    has_alarm = signal.getitimer(signal.ITIMER_REAL)[0] > 0
    return [torch.is_inference_mode_enabled(), *autocast, *closed, has_alarm]


def _runs_user_code(thread: threading.Thread) -> bool:
    """Tells whether a thread is in the user's code, or is a timer that is yet to be. A library's idle one is not."""
    frame = sys._current_frames().get(thread.ident or 0)
    files = [each.f_code.co_filename for each, _ in traceback.walk_stack(frame)] if frame else []
    return isinstance(thread, threading.Timer) or any(map(is_user_file, files))

"""`skip` and `require`."""

import importlib
from contextvars import ContextVar
from typing import NoReturn

from ..hardware.capabilities import probe

measured_device: ContextVar[str | None] = ContextVar("measured_device", default=None)


class Skipped(BaseException):
    """Not an Exception, so that a user's own `except Exception` does not swallow it."""


def skip(reason: str = "skipped") -> NoReturn:
    """Skips what the set-up was called for or, from inside a provider, that provider."""
    raise Skipped(reason)


def require(*capabilities: str, module: str | None = None) -> None:
    """Skips unless the measured device has all of `capabilities`, and `module` can be imported."""
    findings = [probe(capability, measured_device.get()) for capability in capabilities]
    for finding in findings:
        if not finding.ok:
            skip(f"needs {finding.name}: {finding.detail}")
    if module is not None:
        try:
            importlib.import_module(module)
        except (ImportError, OSError) as error:
            skip(f"needs the module {module}: {error}")

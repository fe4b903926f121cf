"""Tells one Triton build from another, without the seconds that importing and hashing it would take."""

import hashlib
import os
from importlib import metadata, util
from pathlib import Path

# These swap or steer the compiler, and so change the code that is timed.
_VARIABLES = ("TRITON_PTXAS_PATH", "TRITON_LIBDEVICE_PATH", "TRITON_INTERPRET", "TRITON_F32_DEFAULT", "DISABLE_MMA_V3")


def triton_fingerprint() -> str | None:
    """From the file hashes that the installer recorded. A build from source has none, and goes by sizes and dates."""
    spec = util.find_spec("triton")
    if spec is None or spec.origin is None:
        return None
    package = Path(spec.origin).parent
    records = (
        metadata.PathDistribution(path).read_text("RECORD") for path in package.parent.glob("*triton*.dist-info")
    )
    lines = [
        line
        for record in records
        for line in (record or "").splitlines()
        if line.startswith("triton/") and "sha256=" in line
    ]
    if not lines:
        files = (path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc")
        lines = [f"{path.relative_to(package)},{path.stat().st_size},{path.stat().st_mtime_ns}" for path in files]
    lines += [f"{name}={os.environ[name]}" for name in _VARIABLES if name in os.environ]
    return hashlib.sha256("\n".join(sorted(lines)).encode()).hexdigest()[:16]

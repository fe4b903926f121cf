"""Holds the messages that the supervisor, its Ray driver and the actors send each other."""

from typing import Any

from msgspec import Struct

from gpubench.messages import DeviceDescription, FatalError, Offered, Plan, WorkerConfig
from gpubench.records.result import Result
from gpubench.supervisor.pool import LockOptions

LOCAL = "local"  # the address of a private Ray on this machine


class ActorConfig(Struct):
    """Holds all that an actor needs to start a worker. Relative paths are within what was shipped."""

    worker: WorkerConfig
    lock_options: LockOptions
    directory: str = "."
    import_folders: list[str] = []


class ActorReply(Struct, kw_only=True):
    """Answers any call to an actor. It is sent as MessagePack, so a node may have another version of gpubench."""

    printed: list[str] = []
    error: FatalError | None = None
    restarted: bool = False  # Ray has restarted the actor, which has no worker now and may be on another GPU
    node: str = ""
    device: str = ""
    plan: Plan | None = None
    description: DeviceDescription | None = None
    notices: list[str] = []
    results: list[Result] = []
    sources: dict[str, str] = {}
    offered: Offered = Offered()


class Printed(Struct):
    """Carries a line that a worker has printed."""

    line: str


class Heartbeat(Struct):
    """Shows that Ray still answers the driver."""


class Returned(Struct):
    """Ends the driver's replies to one request."""

    value: Any = None

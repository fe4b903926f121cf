"""`run --list`."""

from msgspec.structs import replace

from ..results.settings import share_of
from .local_pool import named_devices
from .protocol import Load, Plan
from .station import Station


def list_points(load: Load) -> Plan:
    """On this machine, wherever the run would be."""
    device = None if load.settings.ray else named_devices(load.settings.device)[0]
    with Station(replace(load, settings=replace(load.settings, device=device))) as station:
        plan = station.plan()
        planned = share_of(plan.points, load.settings.split)
        return replace(
            plan,
            points=[each for point in planned for each in (station.list_script(point) if point.is_script else [point])],
        )

"""Lists the points of a run without setting any up, for `run --list`."""

from msgspec.structs import replace

from gpubench.messages import Plan, WorkerConfig
from gpubench.records.settings import select_split
from gpubench.supervisor.config import for_each_device, with_device
from gpubench.supervisor.worker_client import WorkerClient


def list_points(config: WorkerConfig) -> Plan:
    """Returns the run's points as one worker on this machine finds them, wherever the run itself would be."""
    local = with_device(config, None) if config.settings.ray else for_each_device(config)[0]
    with WorkerClient(local) as worker:
        plan = worker.plan()
        points, notices = [], list(plan.notices)
        for point in select_split(plan.points, config.settings.split):
            own = worker.list_script(point) if point.is_script else Plan([point])
            points += own.points
            notices += own.notices
        return replace(plan, points=points, notices=notices)

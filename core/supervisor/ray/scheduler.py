"""Keeps one actor on each device of a Ray cluster, and gives them the jobs.

Ray reserves the GPUs, places the actors and restarts those that are lost. A lost actor's job goes back in the queue,
since Ray's retry of a call waits for that same actor, which with no spare GPU never comes back. A worker that crashes
is not seen here: the actor's own pool restarts it.
"""

import contextlib
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import ray
from msgspec import msgpack
from msgspec.structs import replace
from ray.exceptions import ActorDiedError, ActorUnschedulableError, RayError, RayTaskError, RuntimeEnvSetupError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from gpubench.errors import DeviceError, GpubenchError
from gpubench.messages import DeviceDescription, Plan
from gpubench.records.devices import split_node
from gpubench.supervisor.pool import Job, JobEnded, JobStarted, ResultsArrived
from gpubench.supervisor.ray.actor import GpuActor
from gpubench.supervisor.ray.messages import ActorConfig, ActorReply, Heartbeat, Printed
from gpubench.text import pluralize

ATTEMPTS = 3  # of a point whose actor is lost each time: by then the point is the likely cause
_RESTARTS = 10  # of one actor
_POLL_S = 1.0
_SAY_WAITING_S = 15.0
_EACH_WAITS_S = 30.0  # for the GPUs that are in use when the run starts
_LEAST_IDLE_TIMEOUT_S = 60.0
_CLOSING_S = 15.0

_State = Literal["placing", "opening", "free", "busy", "gone"]
_PLACED: tuple[_State, ...] = ("opening", "free", "busy")
_ALIVE: tuple[_State, ...] = ("placing", *_PLACED)
_Node = dict[str, Any]  # as `ray.nodes` gives it


@dataclass(eq=False)
class _Slot:
    """Holds one actor, and what it is doing."""

    actor: Any
    state: _State = "placing"
    call: Any = None  # what it has yet to answer
    node: str = ""
    device: str = ""
    job: Job | None = None
    must_restart_worker: bool = False


class Scheduler:
    """Does the work of a RayPool in the driver. Its events go to `send`, and its methods are those of a pool."""

    def __init__(self, config: ActorConfig, notices: list[str], send: Callable[[object], None]):
        self._encoded_config = msgpack.encode(config)
        self._settings = config.worker.settings
        self._send = send
        self._slots: list[_Slot] = []
        self._node_names: dict[str, str] = {}  # by Ray's id of the node
        self._descriptions: dict[str, DeviceDescription] = {}
        self._plan: Plan | None = None
        self._early_notices = notices  # which `open` returns
        self._all_notices = set(notices)
        self._queues: dict[str | None, deque[Job]] = defaultdict(deque)  # by the device that the jobs name
        self._losses: Counter[int] = Counter()  # by the job's id
        self._is_open = False
        self._started = self._last_active = self._last_refresh = time.monotonic()
        self._on_gpus = self._settings.device != "cpu" and bool(ray.cluster_resources().get("GPU"))
        if not self._on_gpus and self._settings.device not in (None, "cpu"):
            raise DeviceError(
                f"--device {self._settings.device}: Ray at {self._settings.ray} has no GPU. "
                "Try `ray status`, or use --device cpu."
            )
        self._refresh_nodes()

    def plan(self) -> Plan:
        """Returns the points of the first worker that has imported the files."""
        while self._plan is None:
            self._step()
        return self._plan

    def open(self) -> tuple[list[DeviceDescription], list[str]]:
        """Returns the devices that are ready, and the notices so far. Other devices may join later."""
        while self._slots_in("opening") or not self._slots_in("free") or self._each_must_wait():
            self._step()
        if self._settings.each:
            for slot in self._slots_in("placing"):
                self._kill_actor(slot)
                self._notice(
                    "Some of the cluster is in use, and is left out of --each. `ray status` shows by how much."
                )
        self._is_open = True
        devices = sorted({slot.device for slot in self._slots_in("free")})
        first = next(iter(self._descriptions.values()))
        # The header takes its versions from the first, which is the one that the others were compared with.
        devices.sort(key=lambda device: self._descriptions[device].versions != first.versions)
        return [self._descriptions[device] for device in devices], self._early_notices

    def restart_workers(self) -> None:
        """Makes each actor's next job run in a fresh process."""
        for slot in self._slots:
            slot.must_restart_worker = True

    def run(self, jobs: Sequence[Job]) -> None:
        """Runs the jobs, and sends what happens."""
        self._losses.clear()
        self._last_active = time.monotonic()
        for job in jobs:
            self._queues[job.device].append(job)
        while any(self._queues.values()) or self._slots_in("busy"):
            for slot in self._slots_in("free"):
                if queue := self._queue_for(slot):
                    slot.job = queue.popleft()
                    slot.call = slot.actor.measure.remote(msgpack.encode(slot.job), slot.must_restart_worker)
                    slot.state = "busy"
                    slot.must_restart_worker = False
                    self._send(JobStarted(slot.job))
            self._step()

    def close(self) -> None:
        """Has each actor end its worker and undo its clock lock."""
        calls = [slot.actor.close.remote() for slot in self._slots_in(*_PLACED)]
        if not calls:
            return
        answered, _ = ray.wait(calls, num_returns=len(calls), timeout=_CLOSING_S)
        for call in answered:
            with contextlib.suppress(RayError):
                if error := self._read_reply(call).error:  # such as a lock that could not be undone
                    self._send(Printed(error.message))

    def _slots_in(self, *states: _State) -> list[_Slot]:
        return [slot for slot in self._slots if slot.state in states]

    def _queue_for(self, slot: _Slot) -> deque[Job]:
        return self._queues[slot.device] or self._queues[None]

    def _each_must_wait(self) -> bool:
        """Tells whether to wait for more devices, which under --each cannot join later."""
        is_early = time.monotonic() < self._started + _EACH_WAITS_S
        return self._settings.each and is_early and bool(self._slots_in("placing"))

    def _step(self) -> None:
        """Waits a moment for an actor's reply, and acts on it."""
        waiting = {slot.call: slot for slot in self._slots_in("placing", "opening", "busy")}
        answered: list[Any] = []
        if waiting:
            answered, _ = ray.wait(list(waiting), timeout=_POLL_S)
        else:
            time.sleep(_POLL_S)
        for call in answered:
            self._last_active = time.monotonic()
            try:
                self._on_reply(waiting[call], self._read_reply(call))
            except RayError as error:
                self._on_ray_error(waiting[call], error)
        if time.monotonic() - self._last_refresh >= _POLL_S:
            self._refresh_nodes()

    def _read_reply(self, call: Any) -> ActorReply:
        reply = msgpack.decode(ray.get(call), type=ActorReply)
        for line in reply.printed:
            self._send(Printed(line))
        return reply

    def _refresh_nodes(self) -> None:
        """Follows the nodes as they come and go, and raises DeviceError where no more can be done."""
        resource = "GPU" if self._on_gpus else "CPU"
        nodes = _live_nodes(resource)
        self._send(Heartbeat())
        self._last_refresh = time.monotonic()
        for slot in self._slots_in(*_PLACED):
            if slot.node not in nodes:
                self._on_lost(slot)
        for node_id, node in nodes.items():
            if node_id not in self._node_names:
                self._name_node(node_id, node["NodeManagerHostname"])
                if not (self._is_open and self._settings.each):
                    self._create_actors(nodes, node_id)
        if not nodes or not self._slots_in(*_ALIVE):
            left = " left" if self._slots else ""
            advice = "Try `ray status`; --resume finishes the run." if self._is_open else "Try `ray status`."
            raise DeviceError(f"Ray at {self._settings.ray} has no working node with a {resource}{left}. {advice}")
        free = self._slots_in("free")
        if self._slots_in("opening", "busy") or any(self._queue_for(slot) for slot in free):
            self._last_active = self._last_refresh
        elif any(self._queues.values()) or not free:
            self._check_idle_timeout({self._node_names[node_id] for node_id in nodes})

    def _check_idle_timeout(self, live_nodes: set[str]) -> None:
        """Raises DeviceError if work has waited too long for a device, or waits for one that is gone."""
        idle_s = self._last_refresh - self._last_active
        timeout_s = max(self._settings.timeout_s, _LEAST_IDLE_TIMEOUT_S)
        needed = [device for device, jobs in self._queues.items() if device and jobs]
        if needed and (idle_s > timeout_s or all(split_node(device)[0] not in live_nodes for device in needed)):
            raise DeviceError(f"--each cannot finish without {', '.join(needed)}. Once it is back, use --resume.")
        if idle_s > timeout_s:
            raise DeviceError(f"Ray gave no worker in {timeout_s:g} s. Try `ray status`, or raise --timeout.")
        if idle_s > _SAY_WAITING_S:
            self._notice(f"Waiting up to {timeout_s:g} s for Ray to free a device.", at_once=True)

    def _name_node(self, node_id: str, host: str) -> None:
        """Names a node after its host, with a number if another node has that name."""
        name = host
        number = 1
        while name in self._node_names.values():
            number += 1
            name = f"{host}-{number}"
        self._node_names[node_id] = name

    def _create_actors(self, nodes: dict[str, _Node], new_node_id: str) -> None:
        """Creates an actor for each GPU of the cluster that has none, or one for the CPU of the new node."""
        needs: dict[str, Any]
        if self._on_gpus:
            count = sum(int(node["Resources"]["GPU"]) for node in nodes.values()) - len(self._slots_in(*_ALIVE))
            needs = {"num_gpus": 1, "num_cpus": 0}
        else:
            count = 1
            needs = {
                "num_cpus": nodes[new_node_id]["Resources"]["CPU"],  # all its cores, since they are what is timed
                "scheduling_strategy": NodeAffinitySchedulingStrategy(new_node_id, soft=False),
            }
        actor_class = ray.remote(GpuActor).options(max_restarts=_RESTARTS, max_concurrency=2, **needs)
        for _ in range(count):
            slot = _Slot(actor_class.remote(self._encoded_config))
            self._slots.append(slot)
            self._await_placement(slot)

    def _await_placement(self, slot: _Slot) -> None:
        """Puts the slot's job back in its queue, and asks where Ray places the actor."""
        job, slot.job = slot.job, None
        if job:
            self._queues[job.device].appendleft(job)
        slot.state = "placing"
        slot.call = slot.actor.locate.options(max_task_retries=-1).remote()

    def _kill_actor(self, slot: _Slot) -> None:
        slot.state = "gone"
        ray.kill(slot.actor)

    def _on_reply(self, slot: _Slot, reply: ActorReply) -> None:
        if reply.error:
            self._on_fatal_error(slot, reply.error.as_exception(f"on {slot.device}: "))
        elif reply.restarted:
            self._await_placement(slot)
        elif slot.state == "placing":
            self._on_placed(slot, reply)
        elif slot.state == "opening":
            self._on_opened(slot, reply)
        else:
            self._end_job(slot, reply)
            slot.state = "free"

    def _on_placed(self, slot: _Slot, reply: ActorReply) -> None:
        if reply.node not in self._node_names:
            self._refresh_nodes()
        slot.node = reply.node
        slot.device = f"{self._node_names.get(reply.node, reply.node)}/{reply.device}"
        slot.state = "opening"
        slot.call = slot.actor.open.remote()

    def _on_opened(self, slot: _Slot, reply: ActorReply) -> None:
        assert reply.description
        description = replace(reply.description, device=replace(reply.description.device, id=slot.device))
        if other := self._slot_on_the_same_gpu(description):
            advice = "Give each node its own cards, with CUDA_VISIBLE_DEVICES where Ray starts."
            self._on_fatal_error(slot, DeviceError(f"{slot.device} and {other.device} are one card. {advice}"))
            return
        slot.state = "free"
        slot.must_restart_worker = False
        self._plan = self._plan or reply.plan
        first = next(iter(self._descriptions.values()), description)
        self._descriptions[slot.device] = description
        for text in (*_version_notices(description, first), *reply.notices):
            self._notice(text)
        if self._is_open:
            self._send(description)

    def _slot_on_the_same_gpu(self, description: DeviceDescription) -> _Slot | None:
        """Returns an actor that has this GPU already, since each would spoil the other's times."""
        gpu = description.device
        if gpu.uuid is None or "MIG" in gpu.name.split():  # slices share their GPU's UUID
            return None
        for slot in self._slots_in("free", "busy"):
            if self._descriptions[slot.device].device.uuid == gpu.uuid:
                return slot
        return None

    def _end_job(self, slot: _Slot, reply: ActorReply) -> None:
        job, slot.job = slot.job, None
        assert job
        results = [replace(result, device=slot.device) for result in reply.results]
        self._send(ResultsArrived(results, sources=reply.sources))
        self._send(JobEnded(job, {0: reply.offered}))

    def _on_ray_error(self, slot: _Slot, error: RayError) -> None:
        never_started = isinstance(error, ActorDiedError) and error.actor_init_failed
        if never_started or isinstance(error, RayTaskError | RuntimeEnvSetupError):
            cause = str(error).strip().splitlines()[-1]
            advice = "Every node needs the same gpubench[ray]."
            self._on_fatal_error(slot, DeviceError(f"a worker failed on {slot.device or 'a node'}: {cause}\n{advice}"))
        elif slot.state == "placing" and isinstance(error, ActorDiedError | ActorUnschedulableError):
            slot.state = "gone"
        else:
            self._on_lost(slot)

    def _on_fatal_error(self, slot: _Slot, error: GpubenchError) -> None:
        """Ends the run, unless the error is that of an actor that cannot join a run that is going well."""
        if not self._is_open or slot.state == "busy":
            raise error
        self._notice(f"A worker is left out, {error}")
        self._kill_actor(slot)

    def _on_lost(self, slot: _Slot) -> None:
        """Waits for Ray to place a lost actor again. Its job is run again, or fails after too many losses."""
        job = slot.job
        if job:
            self._losses[id(job)] += 1
            if self._losses[id(job)] < ATTEMPTS:
                self._notice(f"The worker on {slot.device} was lost. Its point is run again.")
            else:
                why = f"Ray lost the worker or its node {pluralize(ATTEMPTS, 'time')} at this point. Is memory short?"
                row = job.point.failure_row(slot.device, self._settings, "crashed", why)
                self._end_job(slot, ActorReply(results=[row]))
        elif slot.state != "placing":
            self._notice(f"The worker on {slot.device} was lost.")
        self._await_placement(slot)

    def _notice(self, text: str, at_once: bool = False) -> None:
        """Gives the user a notice once. Until the pool is open it is kept for `open`, unless it is due `at_once`."""
        if text in self._all_notices:
            return
        self._all_notices.add(text)
        if self._is_open or at_once:
            self._send(text)
        else:
            self._early_notices.append(text)


def _live_nodes(resource: str) -> dict[str, _Node]:
    """Returns the nodes that are alive and have the resource, by their ids, in a fixed order."""
    list_nodes: Callable[[], list[_Node]] = ray.nodes
    nodes = sorted(list_nodes(), key=lambda node: (node["NodeManagerAddress"], node["NodeID"]))
    return {node["NodeID"]: node for node in nodes if node["Alive"] and node["Resources"].get(resource, 0) >= 1}


def _version_notices(new: DeviceDescription, first: DeviceDescription) -> list[str]:
    """Returns a notice for each library whose version on a new node is not that on the first."""
    here, there = split_node(new.device.id)[0], split_node(first.device.id)[0]
    notices = []
    for name in ("gpubench", "torch", "triton"):
        has, had = new.versions.get(name, "none"), first.versions.get(name, "none")
        if has != had:
            notices.append(f"{here} has {name} {has}, but {there} has {had}. Their times may differ for that reason.")
    return notices

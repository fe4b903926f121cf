"""Holds the Ray actor, which keeps a LocalPool of one device for as long as Ray reserves that device."""

import contextlib
import os
import platform
import threading
from collections import deque
from collections.abc import Callable

import psutil
import ray
from msgspec import msgpack
from msgspec.structs import replace

from gpubench.errors import GpubenchError, UsageError
from gpubench.messages import FatalError
from gpubench.supervisor.local_pool import LocalPool
from gpubench.supervisor.pool import Job, JobEnded, ResultsArrived
from gpubench.supervisor.process import ProcessOptions
from gpubench.supervisor.ray.messages import ActorConfig, ActorReply

_MOST_LINES = 10_000  # of what one point prints


class GpuActor:
    """Drives one worker on a node. Each public method returns an encoded ActorReply.

    It runs no user's code itself, so a crashing kernel becomes a row, and is no reason for Ray to try again.
    """

    def __init__(self, config: bytes):
        self._config = msgpack.decode(config, type=ActorConfig)
        self._shipped_folder = os.getcwd()
        self._printed: deque[str] = deque(maxlen=_MOST_LINES)
        self._cleanup = contextlib.ExitStack()
        self._busy = threading.Lock()
        self._pool: LocalPool | None = None
        self._opened: ActorReply | None = None
        self._closed = False

    def locate(self) -> bytes:
        """Says on which node and device Ray has placed this actor."""
        gpus = ray.get_gpu_ids()
        node = ray.get_runtime_context().get_node_id()
        return msgpack.encode(ActorReply(node=node, device=f"cuda:{gpus[0]}" if gpus else "cpu"))

    def open(self) -> bytes:
        """Starts the worker, and gives its points and its device."""
        return self._reply(self._open)

    def measure(self, job: bytes, restart_worker: bool) -> bytes:
        """Runs a job, and gives its results all at once, so that a point's providers never end up on two GPUs."""
        return self._reply(lambda: self._measure(msgpack.decode(job, type=Job), restart_worker))

    def close(self) -> bytes:
        """Ends the worker, and undoes its clock lock. It comes on a second thread, since a point may be under way."""
        self._closed = True
        if self._pool and self._busy.locked():
            self._pool.workers[0].interrupt()
        return self._reply(self._close)

    def _reply(self, work: Callable[[], ActorReply]) -> bytes:
        """Does one piece of work at a time, and adds to its reply what the worker has printed."""
        with self._busy:
            try:
                reply = work()
            except GpubenchError as error:
                reply = ActorReply(error=FatalError.of(error))
            printed = [self._printed.popleft() for _ in range(len(self._printed))]
            return msgpack.encode(replace(reply, printed=printed))

    def _open(self) -> ActorReply:
        if self._opened is None and not self._closed:
            self._pool = self._cleanup.enter_context(self._new_pool())
            (plan,) = self._pool.plan()
            (description,), notices = self._pool.open()
            self._opened = ActorReply(plan=plan, description=description, notices=notices)
        return self._opened or ActorReply(restarted=True)

    def _measure(self, job: Job, restart_worker: bool) -> ActorReply:
        if self._pool is None or self._opened is None:
            return ActorReply(restarted=True)
        if restart_worker:
            self._pool.restart_workers()
        reply = ActorReply()
        for event in self._pool.run([replace(job, device=None)]):
            if isinstance(event, ResultsArrived):
                reply.results += event.results
                reply.sources = event.sources
            elif isinstance(event, JobEnded):
                reply.offered = event.offered[0]
        return reply

    def _close(self) -> ActorReply:
        self._cleanup.close()
        return ActorReply()

    def _new_pool(self) -> LocalPool:
        """Moves into the shipped project, and returns a pool whose worker sees what a local one would."""
        worker = self._config.worker
        settings = worker.settings
        if settings.inputs and not os.path.exists(settings.inputs):
            raise UsageError(
                f"--inputs {settings.inputs} is not on {platform.node()}. Put it on a disk that all nodes share."
            )
        directory = self._local_path(self._config.directory)
        os.makedirs(directory, exist_ok=True)
        os.chdir(directory)
        # Ray sets this to the CPUs that it reserved, which would time other code than a local run does.
        if "OMP_NUM_THREADS" not in psutil.Process().environ():
            os.environ.pop("OMP_NUM_THREADS", None)
        settings = replace(settings, device="cuda" if ray.get_gpu_ids() else "cpu")
        if settings.points_file:
            settings.points_file = self._local_path(settings.points_file)
        files = [file._replace(path=self._local_path(file.path)) for file in worker.files]
        options = ProcessOptions(self._printed.append, self._worker_variables())
        return LocalPool(replace(worker, files=files, settings=settings), options, self._config.lock_options)

    def _worker_variables(self) -> dict[str, str]:
        folders = [self._local_path(folder) for folder in self._config.import_folders]
        if inherited := os.environ.get("PYTHONPATH"):
            folders.append(inherited)
        variables = {"PYTHONPATH": os.pathsep.join(folders)}
        if gpus := ray.get_gpu_ids():  # Ray can be told not to hide the node's other GPUs
            variables["CUDA_VISIBLE_DEVICES"] = str(gpus[0])
        return variables

    def _local_path(self, shipped_path: str) -> str:
        return os.path.normpath(os.path.join(self._shipped_folder, shipped_path))

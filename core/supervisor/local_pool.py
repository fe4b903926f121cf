"""Runs jobs on this machine, with one worker for each device."""

import queue
import threading
from collections import deque
from collections.abc import Generator, Iterator, Sequence

from gpubench.errors import DeviceError, UsageError
from gpubench.messages import DeviceDescription, Plan, WorkerConfig
from gpubench.supervisor.config import for_each_device
from gpubench.supervisor.pool import Event, Job, JobEnded, JobStarted, LockOptions, Pool, ResultsArrived
from gpubench.supervisor.process import ProcessOptions
from gpubench.supervisor.worker_client import WorkerClient


class LocalPool(Pool):
    """Gives each job to whichever local device is free, or to the one that it names."""

    def __init__(self, config: WorkerConfig, process_options: ProcessOptions, lock_options: LockOptions):
        self._settings = config.settings
        self._lock_options = lock_options
        self.workers = [WorkerClient(own, process_options) for own in for_each_device(config)]
        if config.debug and len(self.workers) > 1:
            raise UsageError("--pdb needs the terminal for one worker. Name one card with --device.")
        self._devices: list[str] = []

    def _start(self) -> None:
        for worker in self.workers:
            self._cleanup.enter_context(worker)

    def plan(self) -> list[Plan]:
        plans = [worker.plan() for worker in self.workers]
        return plans[:1]  # all have imported the same files

    def open(self) -> tuple[list[DeviceDescription], list[str]]:
        descriptions = [worker.describe() for worker in self.workers]
        self._devices = [description.device.id for description in descriptions]
        if not self._settings.lock_clocks:
            return descriptions, []
        notices = self._lock_clocks(descriptions, self._settings.lock_clocks)
        return [worker.describe() for worker in self.workers], notices  # the lock has changed their peaks

    def restart_workers(self) -> None:
        for worker in self.workers:
            worker.stop(gently=True)

    def run(self, jobs: Sequence[Job]) -> Generator[Event, None, None]:
        waiting = {device: deque(job for job in jobs if job.device == device) for device in (None, *self._devices)}
        streams = [
            _run_queues(worker, [waiting[device], waiting[None]])
            for worker, device in zip(self.workers, self._devices, strict=True)
        ]
        try:
            if len(streams) == 1:
                yield from streams[0]
            else:
                yield from self._run_in_threads(streams)
        except BaseException:
            for worker in self.workers:  # they are in the middle of a point
                worker.stop()
            raise

    def _lock_clocks(self, descriptions: list[DeviceDescription], target: str) -> list[str]:
        """Locks the GPUs until the pool is left, and returns the locks' notices."""
        from gpubench.hardware.clocks.locks import hold_locks

        uuids = [description.device.uuid for description in descriptions if description.device.uuid]
        if not uuids:
            raise DeviceError("--lock-clocks needs an NVIDIA card, but the device is the CPU. Leave it out.")
        sudo, force = self._lock_options
        locks = self._cleanup.enter_context(hold_locks(uuids, target, sudo=sudo, force=force))
        return list(dict.fromkeys(note for lock in locks for note in lock.notes))

    def _run_in_threads(self, streams: list[Iterator[Event]]) -> Iterator[Event]:
        """Drives each worker from a thread of its own, and yields their events as they come."""
        events: queue.SimpleQueue[Event | Exception | None] = queue.SimpleQueue()

        def forward(stream: Iterator[Event]) -> None:
            try:
                for event in stream:
                    events.put(event)
            except Exception as error:
                events.put(error)
            events.put(None)  # this thread has ended

        threads = [threading.Thread(target=forward, args=(stream,), daemon=True) for stream in streams]
        for thread in threads:
            thread.start()
        try:
            running = len(threads)
            while running:
                event = events.get()
                if event is None:
                    running -= 1
                elif isinstance(event, Exception):
                    raise event
                else:
                    yield event
        except BaseException:
            for worker in self.workers:
                worker.interrupt()
            raise
        finally:
            for thread in threads:
                thread.join()


def _run_queues(worker: WorkerClient, queues: list[deque[Job]]) -> Iterator[Event]:
    """Runs the jobs of each queue in turn, while other workers may be taking from the same ones."""
    for jobs in queues:
        while True:
            try:
                job = jobs.popleft()  # atomic, so no two workers take one job
            except IndexError:
                break
            yield from _run_job(worker, job)


def _run_job(worker: WorkerClient, job: Job) -> Iterator[Event]:
    yield JobStarted(job)
    if job.point.is_script:
        results = worker.run_script(job.point, job.known[0])
    else:
        results = worker.measure(job.point, job.known[0], job.pass_name)
    for result in results:
        yield ResultsArrived([result], sources=worker.sources)
    yield JobEnded(job, {0: worker.offered})

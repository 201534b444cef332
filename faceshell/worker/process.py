"""The worker's end: one thread works through the orders, and others listen, answer and watch the clock."""

import _thread
import collections
import contextlib
import ctypes
import functools
import gc
import importlib
import os
import queue
import shutil
import signal
import threading
import time
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

from tqdm import tqdm

from faceshell import loops, models
from faceshell.errors import FaceShellError
from faceshell.worker.job import Interrupted, Job
from faceshell.worker.limits import KEPT_SECONDS
from faceshell.worker.messages import WARM_UP, Away, Ended, Forget, Order, Settings, Status, Stop, Visit

KINDS = ("avatar", "audio")  # each a module here, with a Desk and `warm_up`
MOST_DESKS = 8  # that are held in memory; an older one reads its file again, but has lost its iterations


def serve(pipe: Connection, settings: Settings, gpu_elsewhere: bool) -> None:
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a worker that is killed would leave behind
    if gpu_elsewhere:
        from faceshell.devices import DEVICE_VARIABLE  # the server imports this module too, and wants no torch

        os.environ[DEVICE_VARIABLE] = "cpu"
    _Process(pipe, settings, gpu_elsewhere).work()


class _Process:
    def __init__(self, pipe: Connection, settings: Settings, gpu_elsewhere: bool):
        self.pipe, self.settings, self.gpu_elsewhere = pipe, settings, gpu_elsewhere
        self.jobs: dict[int, Job] = {}
        self.line, self.quick = collections.deque[int](), collections.deque[int]()
        self.running: list[tuple[Job, float]] = []  # with when it began; a quick job may run inside another
        self.desks: dict[object, Any] = {}  # by folder, with the last used last
        self.outbox = queue.SimpleQueue[tuple[int, object]]()  # an interrupted send would garble the pipe
        self.wake = threading.Event()

    def work(self) -> None:
        signal.signal(signal.SIGINT, self._interrupt)  # which also leaves a terminal's Ctrl-C to the server
        for helper in (self._listen, self._answer, self._watch):
            threading.Thread(target=helper, daemon=True).start()
        models.watcher.set(self._downloading)
        for status in self._warm_up() if self.settings.warm_up else ():
            self.outbox.put((WARM_UP, status))
            self._make_way()
            if self.line:  # that job loads what it needs itself
                break
        _give_memory_back()
        gc.freeze()  # the libraries' million objects, which every later collection would look through
        self.outbox.put((WARM_UP, None))
        while True:
            self.wake.clear()
            self._make_way()
            self._clear_desks()
            if self.line:
                self._run(self.line.popleft())
                _give_memory_back()
            else:
                self.wake.wait(30)

    def desk(self, visit: Visit) -> Any:
        desk = self.desks.pop(visit.folder, None) or _module(visit.kind).Desk(visit, self.settings, self.desk)
        self.desks[visit.folder] = desk
        return desk

    def _warm_up(self) -> Iterator[Status]:
        """A step on each example loads the models and compiles the kernels before a visitor needs them."""
        for kind in KINDS:
            yield (status := Status(f"Loading the {kind} models"))
            with contextlib.suppress(Exception):  # a job that meets the same fault reports it
                yield from (status for _ in _module(kind).warm_up())

    def _make_way(self) -> None:
        while self.quick:
            with loops.paused():
                self._run(self.quick.popleft())
                self._clear_desks()

    def _run(self, number: int) -> None:
        job = self.jobs[number]
        visit, method, args, _ = job.order
        self.running.append((job, time.monotonic()))
        token = loops.elsewhere.set(job.on_gpu if self.gpu_elsewhere else None)
        try:
            if not job.ended:
                job.tell()
                job.perform(functools.partial(getattr(self.desk(visit), method), job, *args))
            job.end(Ended())
        except Interrupted:
            importlib.import_module("torch").set_grad_enabled(True)  # it may have come as `no_grad` was ending
        except FaceShellError as error:
            job.end(Ended(str(error)))
        except Exception:
            traceback.print_exc()
            job.end(Ended("Something went wrong; the server's log says what."))
        finally:
            loops.elsewhere.reset(token)
            self.running.pop()
            del self.jobs[number]

    def _clear_desks(self) -> None:
        fresh = [folder for folder, desk in self.desks.items() if time.time() < desk.used + KEPT_SECONDS]
        gone = self.desks.keys() - fresh[-MOST_DESKS:] - {job.order.visit.folder for job, _ in self.running}
        if gone:
            self.desks = {folder: desk for folder, desk in self.desks.items() if folder not in gone}
            _give_memory_back()

    def _downloading(self, title: str, done: int, total: int) -> None:
        detail = f"{done / 1e6:.0f} of {total / 1e6:.0f} MB. " * (total > 1e6) + "This happens once."
        status = Status(f"Downloading {title}", detail, done / total if total else None)
        if running := self.running[-1:]:
            running[0][0].tell(status=status)
        else:
            self.outbox.put((WARM_UP, status))

    def _interrupt(self, _: int, frame: Any) -> None:
        if self.running and self.running[-1][0].ended:
            self.running[-1][0].interrupt(frame)

    def _watch(self) -> None:
        while True:
            time.sleep(0.05)
            for job, began in self.running[:]:
                job.hold_to(self.settings.limits.job_seconds, time.monotonic() - began)
                if job.ended:
                    _thread.interrupt_main()

    def _answer(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                self.pipe.send(self.outbox.get())

    def _listen(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                self._take(*self.pipe.recv())
                self.wake.set()
        shutil.rmtree(self.settings.folder, ignore_errors=True)  # the server may have been killed
        os._exit(0)

    def _take(self, number: int, message: Order | Stop | Away | Forget) -> None:
        if isinstance(message, Order):
            self.jobs[number] = Job(message, lambda news: self.outbox.put((number, news)), self._make_way)
            (self.quick if message.quick else self.line).append(number)
        elif isinstance(message, Forget):
            for desk in list(self.desks.values()):
                if message.covers(desk.visit):
                    desk.used = 0
        elif job := self.jobs.get(number):
            if isinstance(message, Away):
                job.laps.put(message)
            else:
                job.stop(keep=message.keep)


def _module(kind: str) -> Any:
    return importlib.import_module(f"faceshell.worker.{kind}")


def _give_memory_back() -> None:
    """glibc keeps what is freed, and the next job's arrays would seldom fit the holes."""
    gc.collect()
    with contextlib.suppress(OSError):
        ctypes.CDLL("libc.so.6").malloc_trim(0)

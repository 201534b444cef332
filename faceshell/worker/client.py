"""The server's end: it starts the worker, sends it orders, and tells each visitor their place in the line."""

import contextlib
import contextvars
import itertools
import multiprocessing
import queue
import tempfile
import threading
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from faceshell.errors import FaceShellError
from faceshell.worker import process
from faceshell.worker.messages import WARM_UP, Away, Ended, Forget, News, Order, Settings, Status, Stop, Visit

MOST_JOBS = 24  # running and waiting
TICK = 0.5  # seconds between two words from a job, since Gradio notices a closed page only between them
CRASHED = "The worker crashed, perhaps for want of memory; try again, or with a smaller file."

# For one job, a function that runs a packed loop on the GPU and gives its packed laps.
Gpu = Callable[[], Callable[[bytes], Generator[bytes, None, None]]]


class AbandonedError(Exception):
    """The tab follows another job, and must be told no more of this one."""


@dataclass(eq=False)
class _Ticket:
    order: Order
    inbox: queue.SimpleQueue[Any] = field(default_factory=queue.SimpleQueue)
    abandoned: bool = False


class Worker:
    def __init__(self, settings: Settings, gpu: Gpu | None = None):
        self.settings, self.gpu = settings, gpu
        self.warming: Status | None = None
        self._tickets: dict[int, _Ticket] = {}  # in the order that they came
        self._numbers, self._lock = itertools.count(WARM_UP + 1), threading.RLock()
        self._pipe: Connection | None = None

    def start(self) -> Connection:
        """Unless it is running."""
        with self._lock:
            if self._pipe is None:
                self._pipe, theirs = multiprocessing.Pipe()
                self.warming = Status("Starting") if self.settings.warm_up else None
                arguments = (theirs, self.settings, self.gpu is not None)
                self.process = multiprocessing.get_context("spawn").Process(None, process.serve, args=arguments)
                self.process.daemon = True
                self.process.start()
                theirs.close()
                threading.Thread(target=self._listen, args=[self._pipe], daemon=True).start()
            return self._pipe

    def close(self) -> None:
        if self._pipe is not None:
            self.process.kill()
            self.process.join()

    def call(self, order: Order) -> Iterator[News]:
        """The job's news, which may be empty. Closing the iterator ends the job."""
        with self._lock:
            if not order.quick and self._in_line(order.visit):  # a double click
                raise AbandonedError
            if len(self._tickets) >= MOST_JOBS:
                raise FaceShellError("The line is full; try again in a few minutes.")
            number, ticket = next(self._numbers), _Ticket(order)
            self._tickets[number] = ticket
            self._send(number, order)
        try:
            yield from self._follow(number, ticket)
        finally:
            if self._tickets.pop(number, None):
                self._send(number, Stop(keep=False))

    def stop(self, visit: Visit) -> None:
        for number in self._in_line(visit):
            self._send(number, Stop(keep=True))

    def forget(self, page: str, kind: str | None = None) -> None:
        """End the jobs of a page or of one tab, and free what the worker holds for it."""
        forget = Forget(page, kind)
        for number, ticket in self._tickets.copy().items():
            if forget.covers(ticket.order.visit):
                ticket.abandoned = kind is not None  # a page that only seemed to close must hear that it stopped
                self._send(number, Stop(keep=False))
        self._send(WARM_UP, forget)

    def _in_line(self, visit: Visit) -> list[int]:
        tickets = self._tickets.copy().items()
        return [number for number, each in tickets if each.order.visit == visit and not each.order.quick]

    def _follow(self, number: int, ticket: _Ticket) -> Iterator[News]:
        heard, recalled, on_gpu = False, threading.Event(), self.gpu and self.gpu()
        try:
            while True:
                try:
                    message = ticket.inbox.get(timeout=TICK)
                except queue.Empty:
                    message = {} if heard else {"status": self._waiting(number, ticket.order)}
                else:
                    heard = True
                if ticket.abandoned:
                    raise AbandonedError
                if isinstance(message, Ended):
                    if message.error:
                        raise FaceShellError(message.error)
                    yield {"status": Status("Stopped", "", 0)} if message.stopped else {}
                    return
                if not isinstance(message, Away):
                    yield message
                elif message.packed is None or not on_gpu:
                    recalled.set()
                else:  # in this request's context, which tells ZeroGPU whose quota to charge
                    relay = (self._relay, number, on_gpu(message.packed), recalled)
                    threading.Thread(target=contextvars.copy_context().run, args=relay, daemon=True).start()
        finally:
            recalled.set()

    def _waiting(self, number: int, order: Order) -> Status:
        ahead = sum(each < number and not ticket.order.quick for each, ticket in self._tickets.copy().items())
        if ahead and not order.quick:
            return Status(f"Waiting: number {ahead} in line", "Jobs run one at a time. Stop gives up your place.")
        return self.warming or Status("Waiting to start")

    def _relay(self, number: int, laps: Generator[bytes, None, None], recalled: threading.Event) -> None:
        end = Away(None, "The GPU failed; try again.")
        try:
            with contextlib.closing(laps):
                for lap in itertools.takewhile(lambda _: not recalled.is_set(), laps):
                    self._send(number, Away(lap))
            end = Away(None)
        except FaceShellError as error:
            end = Away(None, str(error))
        finally:
            self._send(number, end)

    def _send(self, number: int, message: object) -> None:
        with self._lock, contextlib.suppress(OSError):  # a crash is the listener's to report
            if pipe := self.start() if isinstance(message, Order) else self._pipe:
                pipe.send((number, message))

    def _listen(self, pipe: Connection) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                number, message = pipe.recv()
                if number == WARM_UP:
                    self.warming = message
                elif ticket := (self._tickets.pop if isinstance(message, Ended) else self._tickets.get)(number, None):
                    ticket.inbox.put(message)
        with self._lock:  # the next order starts another
            self._pipe = self.warming = None
            while self._tickets:
                self._tickets.popitem()[1].inbox.put(Ended(CRASHED))


@contextlib.contextmanager
def working(**settings: Any) -> Iterator[Worker]:
    """A worker with no server, in a folder of its own."""
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Worker(Settings(Path(folder), **settings))) as each,
    ):
        each.start()
        yield each

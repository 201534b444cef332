"""What a host needs of the app: memory that stays flat from job to job, and a processor that is soon freed."""

import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import psutil

from faceshell.bench.serving import call_api, served
from faceshell.bench.sheets import Row
from faceshell.bench.sizes import Inputs
from faceshell.worker.client import Worker, working
from faceshell.worker.messages import Order, Visit

JOBS = 20
LOOK, IDLE = 0.2, 0.1  # seconds; and the share of a core under which, twice running, the worker is idle
MOMENTS = {  # by tab: the statuses at which a job is ended, and how many seconds into each
    "avatar": {"Rendering the views": 0.2, "Training": 3, "Asking the judges": 2},
    "audio": {"Preparing the face": 2, "Training": 2, "Asking the drivers": 0.5},
}
NOTES = [
    "Memory is that of the server and its worker, after each job through the API.",
    "A job is ended at each stage, as Stop and a closed page end it, and timed until the worker is idle.",
]


def rows(files: Sequence[Path], choices: dict[str, Any]) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        inputs, asked = Inputs(files, Path(scratch)), {"seconds": choices.get("seconds") or 5}
        sources = {"avatar": inputs.splat(1)[0], "audio": inputs.video(1)[0]}
        with working(warm_up=False) as worker:
            for kind, source in sources.items():
                visit = Visit(kind, "page", worker.settings.folder / kind, source)
                list(worker.call(Order(visit, "protect", ({"steps": 1},))))
                for status, wait in MOMENTS[kind].items():
                    face = [("speaker",)] * (status == "Preparing the face")
                    for way in ("stop", "close"):
                        seconds = _freed(worker, Order(visit, "protect", (asked, *face)), status, wait, way)
                        yield {"job": kind, "ended by": way, "during": status, "seconds until idle": seconds}
        with served() as (address, pid):
            for number in range(JOBS):
                kind = list(sources)[number % 2]
                call_api(address, kind, sources[kind], Path(scratch), **asked)
                time.sleep(1)
                processes = [server := psutil.Process(pid), *server.children()]
                yield {"job": kind, "number": number + 1, "GB": sum(each.memory_info().rss for each in processes) / 1e9}


def headline(rows: list[Row]) -> str:
    slowest = max(row.get("seconds until idle", 0) for row in rows)
    memory = [row["GB"] for row in rows if "GB" in row][1:]  # once both kinds of job have run
    held = f" Memory went from {memory[0]:.2f} to {memory[-1]:.2f} GB." if memory else ""
    return f"The processor was free within {slowest:.1f} s.{held}"


def _freed(worker: Worker, order: Order, status: str, wait: float, way: str) -> float:
    reached = threading.Event()

    def follow() -> None:
        try:
            for news in worker.call(order):
                if news.get("status", [None])[0] == status:
                    reached.set()
        finally:
            reached.set()

    (thread := threading.Thread(target=follow)).start()
    reached.wait()
    time.sleep(wait)
    began, process = time.perf_counter(), psutil.Process(worker.process.pid)
    worker.stop(order.visit) if way == "stop" else worker.forget(order.visit.page)
    while max(process.cpu_percent(LOOK), process.cpu_percent(LOOK)) > 100 * IDLE:
        pass
    seconds = time.perf_counter() - began - 2 * LOOK
    thread.join()
    return seconds

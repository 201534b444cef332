"""What the tabs and the API share: the worker, and the visitors' files."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gradio as gr

from faceshell.ui.guard import COOKIE
from faceshell.ui.store import Store
from faceshell.worker.client import Worker
from faceshell.worker.limits import Limits
from faceshell.worker.messages import News, Order, Visit


@dataclass(frozen=True)
class Host:
    worker: Worker
    store: Store

    @property
    def limits(self) -> Limits:
        return self.worker.settings.limits

    def visit(self, kind: str, page: str, request: gr.Request, file: str, **placement: Any) -> Visit:
        return Visit(kind, page, self.store.new_folder(visitor_of(request)), Path(file), placement)

    def call(self, order: Order, request: gr.Request, files: Iterable[str | None] = ()) -> Iterator[News]:
        """`files` are further uploads that the job reads."""
        visit = order.visit
        with self.store.holding(visit.folder, visit.source, *map(Path, filter(None, files))):
            if not visit.folder.exists():  # it was swept, though its page is still open
                visit.folder.mkdir()
                self.store.grant(visit.folder, visitor_of(request))
            yield from self.worker.call(order)


def visitor_of(request: gr.Request) -> str | None:
    return dict(request.cookies).get(COOKIE)

"""What the two tabs share: a file goes in, a job is started and stopped, and its news is shown."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import gradio as gr

from faceshell.errors import FaceShellError
from faceshell.ui.host import Host
from faceshell.ui.live import QUIET, Updates, curve, curve_plot, failure_html, merged, status_html
from faceshell.worker.client import AbandonedError
from faceshell.worker.messages import News, Order, Visit
from faceshell.worker.saved import load_saved

Shows = Mapping[str, Callable[[Any], Updates]]  # for each name in a job's news, what it changes on the page


class JobTab(ABC):
    kind: str
    file: gr.File
    status: gr.HTML
    curves: dict[str, gr.LinePlot]  # by metric
    notes: dict[str, gr.HTML]  # under them
    controls: list[Any]  # locked during a job
    outputs: list[Any]  # all that a job may change
    shows: Shows
    saved_status: str
    waiting_status: str

    def __init__(self, host: Host):
        self.host, self.saved = host, load_saved(self.kind)
        self.visit = gr.State(None)  # None until a file is chosen

    @abstractmethod
    def cleared(self) -> Updates:
        """Without a result."""

    def opening(self) -> Updates:
        return self.show(self.saved) | {self.status: self.saved_status}

    def on(self, event: Callable[..., Any], handler: Callable[..., Any], *inputs: Any, **options: Any) -> None:
        """The handler takes the request, the visit, and the values of `inputs`."""
        event(handler, [self.visit, *inputs], self.outputs, **QUIET | options)

    def show(self, news: News, status: gr.HTML | None = None) -> Updates:
        updates = {status or self.status: status_html(*news["status"])} if "status" in news else {}
        return merged(updates, *(shown(news[name]) for name, shown in self.shows.items() if name in news))

    def job(
        self,
        request: gr.Request,
        visit: Visit | None,
        method: str,
        *args: Any,
        quick: bool = False,
        status: gr.HTML | None = None,
        files: Iterable[str | None] = (),
    ) -> Iterator[Updates]:
        """Give the visit's desk an order. A `status` other than the tab's is emptied after, unless it is an outcome."""
        ending = {status: ""} if status else {}
        try:
            if visit is None:
                raise FaceShellError("There is no file yet; choose one.")
            if not quick:
                yield self._locked(True) | {status or self.status: status_html("Waiting to start", fraction=None)}
            for news in self.host.call(Order(visit, method, args, quick), request, files):
                if "status" in news and status:
                    ending = {} if news["status"].fraction in (0, 1) else {status: ""}
                yield self.show(news, status) or gr.skip()
        except AbandonedError:
            yield gr.skip()  # Gradio sends the last value again
            return
        except FaceShellError as error:
            ending = {status or self.status: failure_html(error)}
        yield ending | ({} if quick else self._locked(False)) or gr.skip()

    def _begin(self, request: gr.Request, file: str | None, **placement: Any) -> tuple[Visit | None, Updates]:
        """For a new file, or none. Any job on the last one ends."""
        page = str(request.session_hash)
        self.host.worker.forget(page, self.kind)
        visit = self.host.visit(self.kind, page, request, file, **placement) if file else None
        status = status_html("Reading the file", fraction=None) if file else self.waiting_status
        unready = {self.visit: visit, self.status: status, self.start: gr.update(interactive=False)}
        return visit, self.cleared() | self._locked(False) | unready

    def _lay_out_examples(self, examples: Mapping[Path, str]) -> None:
        with gr.Row(elem_classes="examples"):
            for path, label in examples.items():
                gr.Button(label, size="sm", scale=0, min_width=0).click(path.as_posix, outputs=self.file, **QUIET)

    def _lay_out_buttons(self) -> None:
        with gr.Row(elem_classes="heading"):
            gr.Markdown("## 3 · Protect")
            self.start = gr.Button("Start", variant="primary", interactive=False, scale=0, min_width=100)
            self.stop = gr.Button("Stop", variant="stop", interactive=False, scale=0, min_width=90)

    def _lay_out_curves(self, curves: Mapping[str, tuple[str, str, Any]], row: str) -> None:
        self.curves, self.notes = {}, {}
        with gr.Row(elem_id=row):
            for metric, about in curves.items():
                self.curves[metric], self.notes[metric] = curve_plot(self.saved["curves"].get(metric, []), *about)

    def _connect(self, controls: list[Any], shown: list[Any], shows: Shows) -> None:
        self.controls = [self.file, *controls]
        self.outputs = [self.visit, self.status, self.start, self.stop, *self.curves.values(), *self.controls, *shown]
        self.outputs = list(dict.fromkeys(self.outputs))
        self.shows = {"curves": self._curves, "ready": lambda _: self._locked(False), **shows}
        self.stop.click(lambda visit: self.host.worker.stop(visit), self.visit, **QUIET)

    def _on_start(self, handler: Callable[..., Any], *inputs: Any) -> None:
        """By default, Gradio would drop a click that came between a job's last news and its end."""
        self.on(self.start.click, handler, *inputs, trigger_mode="multiple")

    def _curves(self, points: Mapping[str, Any]) -> Updates:
        return {plot: curve(points.get(metric, [])) for metric, plot in self.curves.items()}

    def _locked(self, locked: bool) -> Updates:
        idle = {control: gr.update(interactive=not locked) for control in (self.start, *self.controls)}
        return idle | {self.stop: gr.update(interactive=locked)}

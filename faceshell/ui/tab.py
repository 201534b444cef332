"""What the two tabs share: a file goes in, a run is started and stopped, and a result is shown."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from typing import Any

import gradio as gr

from faceshell.ui.live import QUIET, Updates, curve, failure_html, status_html
from faceshell.ui.session import SESSION_SECONDS, Visit, alive


class JobTab(ABC):
    file: gr.File
    controls: list[Any]  # locked during a run
    curves: dict[str, gr.LinePlot]  # by metric
    status: gr.HTML
    load: Callable[..., Iterator[Updates]]  # takes in a new file
    result: Any  # a panel with `outputs` and `hidden()`

    def __init__(self) -> None:
        self.session = gr.State(None, time_to_live=SESSION_SECONDS)

    @abstractmethod
    def _run(self, session: Any, values: dict[Any, Any]) -> Generator[Updates, None, str]:
        """Train and present the result. Returns the last status."""

    def enqueue(self, session: Visit | None) -> Updates:
        """Answers at once, where `protect` may have to wait for another visitor's run."""
        alive(session).stop.clear()
        return self._cleared() | self._running(True) | {self.status: status_html("Waiting to start", fraction=None)}

    def protect(self, values: dict[Any, Any]) -> Iterator[Updates]:
        try:
            ending = yield from self._run(alive(values[self.session]), values)
        except gr.Error as error:
            ending = failure_html(error)
        except Exception:
            yield self._running(False) | {self.status: status_html("Something went wrong", "See the server's log.")}
            raise
        yield self._running(False) | {self.status: ending}

    def _lay_out_buttons(self) -> None:
        with gr.Row(elem_classes="heading"):
            gr.Markdown("## 3 · Protect")
            self.start = gr.Button("Start", variant="primary", interactive=False, scale=0, min_width=130)
            self.stop = gr.Button("Stop", variant="stop", interactive=False, scale=0, min_width=100)

    def _connect_run(self, *, load: list[Any], read: list[Any], shown: list[Any]) -> list[Any]:
        """`load` goes to that method. A run also reads `read`, and also updates `shown`. Returns its outputs."""
        live = [self.session, self.status, self.start, self.stop, *self.curves.values(), *shown]
        outputs = [*live, *self.controls, *self.result.outputs]
        queued = self.start.click(self.enqueue, self.session, outputs, concurrency_limit=None, **QUIET)
        training = queued.success(self.protect, {self.session, *self.controls, *read}, outputs, **QUIET)
        # An example can be clicked during a run, which then ends.
        self.file.change(None, cancels=[training], api_visibility="private")
        self.file.change(self.load, load, outputs, trigger_mode="always_last", **QUIET)
        self.stop.click(_ask_to_stop, self.session, self.stop, concurrency_limit=None, **QUIET)
        return outputs

    def _cleared(self) -> Updates:
        return self.result.hidden() | {plot: curve({}, metric) for metric, plot in self.curves.items()}

    def _running(self, running: bool) -> Updates:
        idle = {control: gr.update(interactive=not running) for control in (self.start, *self.controls)}
        return idle | {self.stop: gr.update(interactive=running)}


def _ask_to_stop(session: Visit | None) -> Any:
    if session is not None:
        session.stop.set()
    return gr.update(interactive=False)

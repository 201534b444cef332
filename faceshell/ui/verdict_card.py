"""A result's verdict and report, or the button that asks for them."""

from collections.abc import Iterator
from typing import Any

import gradio as gr

from faceshell.report import Summary, summary_html
from faceshell.ui.live import Updates
from faceshell.ui.tab import JobTab
from faceshell.worker.messages import Visit


class VerdictCard:
    def __init__(self, tab: JobTab, prefix: str, question: str, unjudged: str):
        self.tab, self.unjudged = tab, summary_html(Summary(unjudged, [], []))
        with gr.Column(elem_classes="card"):
            self.verdict = gr.HTML(elem_id=f"{prefix}verdict")
            self.status = gr.HTML(elem_id=f"{prefix}result-status", elem_classes="aside")
            self.ask = gr.Button(question, variant="primary", visible=False)
            self.report = gr.DownloadButton("Download the report", size="sm", visible=False, elem_id=f"{prefix}report")
        self.outputs = [self.verdict, self.status, self.ask, self.report]

    def connect(self) -> None:
        self.tab.on(self.ask.click, self._judge)

    def _judge(self, request: gr.Request, visit: Visit | None) -> Iterator[Updates]:
        yield from self.tab.job(request, visit, "judge", status=self.status)

    def show(self, verdict: dict[str, Any] | None) -> Updates:
        return {
            self.verdict: verdict["html"] if verdict else self.unjudged,
            self.status: "",
            self.ask: gr.update(visible=not verdict),
            self.report: gr.update(visible=bool(verdict), value=verdict and str(verdict["report"])),
        }

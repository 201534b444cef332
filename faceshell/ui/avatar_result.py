"""The avatar tab's result: the verdict, the comparisons, the saved iterations and the download."""

from typing import Any

import gradio as gr

from faceshell.avatar.verdict import AMPLIFICATION, compare, judge_avatar
from faceshell.report import Summary, summary_html
from faceshell.splats.ply import write_ply
from faceshell.ui import worker
from faceshell.ui.session import Session
from faceshell.ui.viewer import posed_for_viewer

Updates = dict[Any, Any]
PANEL = 420  # pixels high


class ResultPanel:
    def __init__(self, session: gr.State):
        with gr.Column(visible=False, elem_id="result") as self.box:
            with gr.Row(elem_classes="heading"):
                gr.Markdown("## 4 · Result")
                self.download = gr.DownloadButton(
                    "Download protected PLY", variant="primary", elem_id="download", scale=0, min_width=280
                )
            with gr.Column(elem_classes="card"):
                self.verdict = gr.HTML(elem_id="verdict")
                self.judge = gr.Button("Ask the judges about this iteration", visible=False)
                self.report = gr.DownloadButton("Download the report", size="sm", visible=False, elem_id="report")
            with gr.Row():
                self.slider = gr.ImageSlider(
                    label="Before and after",
                    format="png",
                    interactive=False,
                    height=PANEL,
                    max_height=PANEL,
                    buttons=["fullscreen"],
                    min_width=300,
                )
                self.viewer = gr.Model3D(
                    label="In 3D: drag to turn",
                    interactive=False,
                    height=PANEL,
                    buttons=[],
                    elem_id="viewer",
                    min_width=300,
                )
            with gr.Row():
                self.difference, self.lpips_map = (
                    gr.Image(
                        label=label,
                        format="png",
                        interactive=False,
                        height=PANEL,
                        buttons=["fullscreen"],
                        min_width=300,
                    )
                    for label in (
                        f"Difference, amplified {AMPLIFICATION} times",
                        "Spatial LPIPS: brighter is more visible",
                    )
                )
            self.iteration = gr.Slider(0, 1, step=1, label="Saved iteration", elem_id="iteration", buttons=[])
        self.outputs = [
            self.box, self.download, self.verdict, self.judge, self.report, self.slider, self.viewer, self.difference,
            self.lpips_map, self.iteration,
        ]  # fmt: skip
        quiet = {"outputs": self.outputs, "show_progress": "hidden", "api_visibility": "private"}
        self.iteration.release(self.step_to, [session, self.iteration], trigger_mode="always_last", **quiet)
        self.judge.click(self.ask, session, **quiet | {"show_progress": "minimal", "show_progress_on": self.verdict})

    def step_to(self, session: Session | None, index: float) -> Updates:
        if session is None or session.protection is None:
            raise gr.Error("This result has expired; protect the avatar again.", print_exception=False)
        session.protection = session.protection.at(min(max(int(index), 0), len(session.protection.checkpoints) - 1))
        return self.show(session)

    def show(self, session: Session, *, judging: bool = False) -> Updates:
        """Everything about the iteration on show, with its verdict if it has one."""
        protection = session.protection
        assert protection is not None
        comparison, avatar = worker.run(compare, protection), protection.avatar
        name = f"{avatar.source.stem[:80] if avatar.source else 'avatar'}-protected"
        best = protection.checkpoints[session.best].step
        return {
            self.box: gr.update(visible=True),
            self.slider: (comparison.before, comparison.after),
            self.difference: comparison.difference,
            self.lpips_map: comparison.lpips_map,
            self.viewer: str(write_ply(session.path("viewer.ply"), posed_for_viewer(avatar))),
            self.download: gr.update(
                value=str(avatar.save(session.path(f"{name}.ply"))),
                label=f"Download protected PLY (step {protection.step})",
            ),
            self.iteration: gr.update(
                maximum=len(protection.checkpoints) - 1,
                value=protection.chosen,
                info=f"Showing step {protection.step}; the training encoder rates step {best} best. The download follows this slider.",
            ),
        } | self._verdict(session, judging)

    def ask(self, session: Session | None) -> Updates:
        if session is None or (protection := session.protection) is None:
            return {self.judge: gr.update(visible=False)}
        verdicts = session.verdicts  # a new run replaces these, and must not be given this one
        verdicts[protection.chosen] = worker.run(judge_avatar, protection)
        return self._verdict(session, judging=False)

    def _verdict(self, session: Session, judging: bool) -> Updates:
        verdict = session.verdicts.get(session.protection.chosen) if session.protection else None
        waiting = "The judges are looking at it…" if judging else "The judges have not seen this iteration."
        return {
            self.verdict: summary_html(verdict.summary() if verdict else Summary(waiting, [], [])),
            self.judge: gr.update(visible=not verdict and not judging),
            self.report: gr.update(
                visible=bool(verdict), value=str(verdict.save_report(session.folder.name)) if verdict else None
            ),
        }

"""The avatar tab's result: the verdict, the comparisons, the saved iterations and the download."""

from collections.abc import Iterator

import gradio as gr

from faceshell.avatar.comparison import AMPLIFICATION, compare
from faceshell.avatar.judging import judge_avatar
from faceshell.avatar.result import Protection
from faceshell.media.files import write_file
from faceshell.report import Summary, summary_html
from faceshell.splats.formats import WRITTEN
from faceshell.splats.ply import encode_ply
from faceshell.ui import worker
from faceshell.ui.live import QUIET, Updates
from faceshell.ui.session import Session, alive
from faceshell.ui.viewer import posed_for_viewer

PANEL = 420  # pixels high


class ResultPanel:
    def __init__(self, session: gr.State):
        with gr.Column(visible=False, elem_id="result") as self.box:
            with gr.Row(elem_classes="heading"):
                gr.Markdown("## 4 · Result")
                self.kind = gr.Dropdown(
                    _kinds(rigged=True),
                    label="Format",
                    container=False,
                    filterable=False,
                    elem_id="format",
                    scale=0,
                    min_width=180,
                )
                self.download = gr.DownloadButton(
                    "Download protected PLY", variant="primary", elem_id="download", scale=0, min_width=400
                )
            with gr.Column(elem_classes="card"):
                self.verdict = gr.HTML(elem_id="verdict")
                self.judge = gr.Button("Ask the judges about this file", visible=False)
                self.report = gr.DownloadButton("Download the report", size="sm", visible=False, elem_id="report")
            self.iteration = gr.Slider(0, 1, step=1, label="Saved iteration", elem_id="iteration", buttons=[])
            panel = {"interactive": False, "height": PANEL, "min_width": 300}
            picture = panel | {"format": "png", "buttons": ["fullscreen"]}
            with gr.Row():
                self.slider = gr.ImageSlider(label="Before and after", max_height=PANEL, elem_id="compare", **picture)
                self.viewer = gr.Model3D(label="In 3D: drag to turn", elem_id="viewer", **panel)
            with gr.Row():
                self.difference = gr.Image(label=f"Difference, amplified {AMPLIFICATION} times", **picture)
                self.lpips_map = gr.Image(label="Spatial LPIPS: brighter is more visible", **picture)
        self.outputs = [
            self.box, self.download, self.verdict, self.judge, self.report, self.slider, self.viewer, self.difference,
            self.lpips_map, self.iteration, self.kind,
        ]  # fmt: skip
        quiet = QUIET | {"outputs": self.outputs}
        self.iteration.input(self.step_to, [session, self.iteration], trigger_mode="always_last", **quiet)
        self.kind.input(self.convert, [session, self.kind], trigger_mode="always_last", **quiet)
        self.judge.click(self.ask, session, **quiet | {"show_progress": "minimal", "show_progress_on": self.verdict})

    def hidden(self) -> Updates:
        return {self.box: gr.update(visible=False), self.viewer: None}

    def present(self, session: Session, best: Protection) -> Iterator[Updates]:
        """Offer the download at once, and then the verdict. The 3D viewer comes last, as it may take a core."""
        rigged = best.avatar.rig is not None
        best = best.meant_for(".zip" if rigged else ".ply")
        session.protection, session.best, session.verdicts = best, best.chosen, {}
        yield self._iteration(session, best) | self._verdict(session, judging=True)
        yield {
            self.iteration: gr.update(maximum=len(best.checkpoints) - 1, value=best.chosen),
            self.kind: gr.update(choices=_kinds(rigged), value=best.kind),
        }
        yield self.ask(session) | self._viewer(session, _shown(session))

    def step_to(self, session: Session | None, index: float | None) -> Updates:
        session, shown = alive(session), _shown(session)
        session.protection = shown = shown.at(min(max(int(index or 0), 0), len(shown.checkpoints) - 1))
        return self._iteration(session, shown) | self._verdict(session) | self._viewer(session, shown)

    def convert(self, session: Session | None, kind: str) -> Updates:
        session, shown = alive(session), _shown(session)
        session.protection = shown = worker.run(shown.meant_for, kind)
        return self._iteration(session, shown) | self._verdict(session) | self._viewer(session, shown)

    def ask(self, session: Session | None) -> Updates:
        session, shown = alive(session), _shown(session)
        verdicts = session.verdicts  # a new run replaces these, and must not be given this one
        known, comparison = session.compared or (None, None)
        verdicts[shown.chosen, shown.kind] = worker.run(judge_avatar, shown, comparison if known is shown else None)
        return self._verdict(session)

    def _iteration(self, session: Session, shown: Protection) -> Updates:
        comparison, source = worker.run(compare, shown), shown.clean.source
        session.compared = shown, comparison
        stem = source.stem.removesuffix(".compressed")[:60] if source else "avatar"
        file = worker.run(shown.avatar.save, session.path(f"{stem}-protected{shown.kind}"))
        best = shown.checkpoints[session.best].step
        note = f"Showing step {shown.step}; the training encoder rates step {best} best. The download follows this."
        return {
            self.box: gr.update(visible=True),
            self.slider: (comparison.before, comparison.after),
            self.difference: comparison.difference,
            self.lpips_map: comparison.lpips_map,
            self.download: gr.update(
                value=str(file), label=f"Download protected {WRITTEN[shown.kind]} (step {shown.step})"
            ),
            self.iteration: gr.update(info=note),
        }

    def _viewer(self, session: Session, shown: Protection) -> Updates:
        return {self.viewer: str(write_file(session.path("viewer.ply"), encode_ply(posed_for_viewer(shown.exported))))}

    def _verdict(self, session: Session, *, judging: bool = False) -> Updates:
        shown = _shown(session)
        verdict = session.verdicts.get((shown.chosen, shown.kind))
        waiting = (
            "The judges are looking at it…" if judging else "The judges have not seen this iteration in this format."
        )
        report = str(verdict.save_report(session.folder.name)) if verdict else None
        return {
            self.verdict: summary_html(verdict.summary() if verdict else Summary(waiting, [], [])),
            self.judge: gr.update(visible=not verdict and not judging),
            self.report: gr.update(visible=bool(verdict), value=report),
        }


def _kinds(rigged: bool) -> list[tuple[str, str]]:
    return [(title, kind) for kind, title in WRITTEN.items() if rigged or kind != ".zip"]


def _shown(session: Session | None) -> Protection:
    if (protection := alive(session).protection) is None:
        raise gr.Error("There is no result yet; press Start.", print_exception=False)
    return protection

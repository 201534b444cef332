"""The avatar tab: choosing a head and its decoys, and watching it train."""

import html
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr

from faceshell import models
from faceshell.avatar.attributes import ATTRIBUTES, KEEP
from faceshell.avatar.judges.endpoint import Endpoint, is_endpoint
from faceshell.avatar.judging import fetch_judges
from faceshell.avatar.metrics import Identity
from faceshell.avatar.protect import train_avatar
from faceshell.avatar.recipe import MAX_DECOY_IMAGES, RECIPES, STRENGTHS, Options
from faceshell.avatar.result import Protection
from faceshell.avatar.targets import guess_attributes, load_picture, suggest_decoys
from faceshell.avatar.views import view_title
from faceshell.events import Preview, Progress, Stage
from faceshell.face.head import HELD_OUT, load_avatar
from faceshell.face.placement import AXES
from faceshell.ui import worker
from faceshell.ui.avatar_result import ResultPanel
from faceshell.ui.decoy_panel import DecoyPanel
from faceshell.ui.live import QUIET, Updates, curve, curve_plot, failure_html, status_html, views_html
from faceshell.ui.session import Session
from faceshell.ui.tab import JobTab

RECIPE = RECIPES["default"]
SHOWN_VIEWS = {view_title(angles): angles for angles in (*RECIPE.views, HELD_OUT)}
WAITING = status_html("Choose an avatar", "Drop in a file, or pick an example.")
CURVES = {  # by metric: title, what it means, and the range of its axis
    "injection": (
        "Injection rate",
        f"Decoys read by the training encoder ({models.SIGLIP.title}), not by a judge.",
        [0, 1],
    ),
    "identity": ("Identity", "Face recognition, before against after. 1 is unchanged.", [0.6, 1]),
    "lpips": ("LPIPS", "Perceptual distance at half size. 0 is unchanged.", [0, None]),
}


class AvatarTab(JobTab):
    def __init__(self, examples: Sequence[Path], judging: Options):
        """The judges are the host's choice, and never a visitor's."""
        super().__init__()
        self.judging = judging
        with gr.Row(equal_height=False):
            with gr.Column(scale=2, min_width=340):
                self._lay_out_input(examples)
                self._lay_out_settings()
            with gr.Column(scale=3, min_width=340):
                self._lay_out_live()
        self.result = ResultPanel(self.session)
        self._connect()

    def _lay_out_input(self, examples: Sequence[Path]) -> None:
        gr.Markdown("## 1 · Your avatar")
        self.file = gr.File(label="A splat of a head, a LAM zip or a portrait photo", height=130, elem_id="input")
        if examples:
            labels = [path.stem.replace("_", " ").capitalize() for path in examples]
            gr.Examples(
                [[str(path)] for path in examples],
                self.file,
                example_labels=labels,
                cache_examples=False,
                api_visibility="private",
            )
        with gr.Accordion("Face not found? Place it by hand", open=False):
            with gr.Row():
                axis = partial(gr.Dropdown, [("Find it", ""), *AXES], value="", filterable=False, min_width=160)
                self.placement = [
                    axis(label="Up axis"),
                    axis(label="The face looks along"),
                    gr.Textbox(label="Middle of the head", placeholder="x, y, z", max_length=100, min_width=160),
                    gr.Textbox(
                        label="Forehead to chin", placeholder="in the file's units", max_length=30, min_width=160
                    ),
                ]
            self.again = gr.Button("Look again", size="sm")
        gr.Markdown("## 2 · Decoys")
        self.guesses, self.decoys = {}, {}
        with gr.Column(elem_id="attributes", elem_classes="card"):
            gr.HTML('<div class="columns"><span></span><span>Models see</span><span>Decoy</span></div>')
            for name, attribute in ATTRIBUTES.items():
                with gr.Row(elem_classes="columns"):
                    gr.HTML(attribute.title)
                    cell = partial(
                        gr.Dropdown, value=None, container=False, filterable=False, interactive=False, min_width=0
                    )
                    self.guesses[name] = cell(list(attribute.labels), label=f"{attribute.title}: models see")
                    self.decoys[name] = cell(
                        [*attribute.labels, ("leave alone", KEEP)], label=f"{attribute.title}: decoy"
                    )
            gr.Markdown(
                f"First guesses come from the training encoder ({models.SIGLIP.title}) on the held-out view. "
                "Correct any that are wrong.",
                elem_classes="hint",
            )

    def _lay_out_settings(self) -> None:
        self.decoy_panel = DecoyPanel()
        self.pictures = self.decoy_panel.files
        promises = ", ".join(f"{name} {least:g} dB" for name, least in STRENGTHS.items())
        self.strength = gr.Radio(
            [(name.capitalize(), name) for name in STRENGTHS],
            value="balanced",
            label="Strength",
            info=f"Stronger misleads more, and shows more. Least face PSNR: {promises}.",
        )
        with gr.Accordion("Advanced settings", open=False):
            self.method = gr.Radio(
                [("Recolour the head", "recolor"), ("Add a shell", "shell")],
                value=RECIPE.method,
                label="Method",
                info="A shell leaves the head's own Gaussians as they are, but protects less, and cannot be animated.",
            )
            self.seconds = gr.Slider(5, 600, RECIPE.seconds, step=5, label="Seconds of training")
            self.seed = gr.Number(0, label="Seed", precision=0, minimum=0)
            self.clamp = gr.Checkbox(
                label="Add a shell, and fade it to near-transparency",
                info="As in the paper. Such a shell is easy to strip.",
            )

    def _lay_out_live(self) -> None:
        self._lay_out_buttons()
        for name in filter(is_endpoint, self.judging.judges):
            gr.HTML(f"<b>{html.escape(Endpoint(name).notice)}</b>", elem_classes="notice")
        with gr.Column(elem_classes="card"):
            self.status = gr.HTML(WAITING, elem_id="status")
            self.views = gr.HTML(views_html(dict.fromkeys(SHOWN_VIEWS)), elem_id="views")
        self.curves, self.notes = {}, {}
        with gr.Row(elem_id="curves"):
            for metric, about in CURVES.items():
                self.curves[metric], self.notes[metric] = curve_plot(*about)
        gr.Markdown(
            "All three curves are measured on the held-out view, which is never trained on.", elem_classes="hint"
        )

    def _connect(self) -> None:
        guesses, decoys = list(self.guesses.values()), list(self.decoys.values())
        self.controls = [
            self.file,
            self.again,
            self.strength,
            self.method,
            self.seconds,
            self.seed,
            self.clamp,
            *self.decoy_panel.controls,
            *guesses,
            *decoys,
        ]
        self.pictures.change(self.suggest, [self.pictures, *guesses], decoys, **QUIET)
        for name, guess in self.guesses.items():
            guess.input(partial(_follow_guess, name), [guess, self.decoys[name]], self.decoys[name], **QUIET)
        load = [self.file, self.pictures]
        outputs = self._connect_run(
            load=load, read=[], shown=[self.views, *self.notes.values(), *self.decoy_panel.outputs]
        )
        self.decoy_panel.connect(self.session, [*guesses, *decoys])
        self.again.click(self.load, [*load, *self.placement], outputs, **QUIET)

    def load(self, file: str | None, pictures: list[str] | None, *placement: str) -> Iterator[Updates]:
        table = (*self.guesses.values(), *self.decoys.values())
        yield (
            self._cleared()
            | self._running(False)
            | self.decoy_panel.cleared()
            | {
                self.session: None,
                self.status: status_html("Finding the face", fraction=None) if file else WAITING,
                self.views: views_html(dict.fromkeys(SHOWN_VIEWS)),
                self.start: gr.update(interactive=False),
                **{cell: gr.update(value=None, interactive=False) for cell in table},
            }
        )
        if not file:
            return
        try:
            avatar = worker.run(load_avatar, file, **_told(*placement))
            images = {title: worker.run(avatar.render, azimuth=a, elevation=e) for title, (a, e) in SHOWN_VIEWS.items()}
            yield {self.views: views_html(images), self.status: status_html("Reading the attributes", fraction=None)}
            guesses = worker.run(guess_attributes, avatar)
            decoys = self.suggest(pictures, *guesses.values())
        except gr.Error as error:
            yield {self.status: failure_html(error)}
            return
        yield {
            self.session: Session(avatar),
            self.status: status_html("Ready", "Check the decoys, then press Start."),
            self.start: gr.update(interactive=True),
            **{
                cell: gr.update(value=label, interactive=True)
                for cell, label in zip(table, [*guesses.values(), *decoys], strict=True)
            },
        }

    def suggest(self, pictures: list[str] | None, *guesses: str | None) -> list[Any]:
        if None in guesses:
            return [gr.skip()] * len(guesses)
        images = [worker.run(load_picture, path) for path in (pictures or [])[:MAX_DECOY_IMAGES]]
        return list(worker.run(suggest_decoys, dict(zip(ATTRIBUTES, guesses, strict=True)), images).values())

    def _run(self, session: Session, values: dict[Any, Any]) -> Generator[Updates, None, str]:
        best = yield from self._train(session, worker.run(self._options, session, values))
        if best is None or best.step == 0:
            return status_html("Stopped", "Training had not begun, so there is no result.")
        ending = status_html("Stopped early" if session.stop.is_set() else "Done", "The result is below.", 1)
        yield {self.status: status_html("Asking the judges", fraction=None), self.stop: gr.update(interactive=False)}
        yield from self.result.present(session, best)
        return ending

    def _train(self, session: Session, options: Options) -> Generator[Updates, None, Protection | None]:
        yield {self.status: status_html("Loading the models", "The first run downloads them.", None)}
        worker.run(fetch_judges, options)
        best, history = None, {}
        for event in worker.stream(train_avatar(session.avatar, options, session.stop.is_set)):
            if isinstance(event, Stage):
                yield {self.status: status_html(event.title, fraction=None)}
            elif isinstance(event, Preview):
                yield {self.views: views_html(event.images)}
            else:
                best, history[event.step] = event.best, event.metrics
                yield self._progress(event, history)
        return best

    def _progress(self, event: Progress[Protection], history: dict[int, dict[str, float]]) -> Updates:
        detail = f"{event.describe()} · face PSNR {event.metrics['face_psnr']:.1f} dB"
        identity = event.best.identity
        note = f"{identity.name}. 1 is unchanged." if isinstance(identity, Identity) else f"Not measured: {identity}"
        return {
            self.status: status_html("Training", detail, event.fraction),
            self.notes["identity"]: html.escape(note),
            **{plot: curve(history, metric) for metric, plot in self.curves.items()},
        }

    def _options(self, session: Session, values: dict[Any, Any]) -> Options:
        return replace(
            self.judging,
            guesses={name: values[cell] for name, cell in self.guesses.items()},
            decoys={name: values[cell] for name, cell in self.decoys.items()},
            decoy_images=[session.decoy_image] if session.decoy_image else values[self.pictures] or (),
            strength=values[self.strength],
            method="shell" if values[self.clamp] else values[self.method],
            recipe=replace(RECIPE, opacity_clamp=values[self.clamp]),
            seconds=values[self.seconds],
            seed=values[self.seed] or 0,
        )


def _told(up: str = "", front: str = "", centre: str = "", height: str = "") -> dict[str, Any]:
    try:
        told = {"up": up, "front": front, "centre": centre, "face_height": height and float(height)}
    except ValueError:
        raise gr.Error("The face's height is not a number.", print_exception=False) from None
    return {name: value for name, value in told.items() if value not in ("", None)}


def _follow_guess(name: str, guess: str, decoy: str) -> str:
    return decoy if decoy == KEEP else suggest_decoys({name: guess})[name]

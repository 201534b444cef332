"""The avatar tab's table: what models see, and the decoy for each attribute."""

from collections.abc import Mapping, Sequence
from functools import partial

import gradio as gr

from faceshell import models
from faceshell.avatar.attributes import ATTRIBUTES, KEEP
from faceshell.ui.live import QUIET, Updates


class AttributeTable:
    def __init__(self) -> None:
        self.guesses, self.decoys = {}, {}
        cell = partial(gr.Dropdown, value=None, container=False, filterable=False, interactive=False, min_width=0)
        with gr.Column(elem_id="attributes", elem_classes="card"):
            gr.HTML('<div class="columns"><span></span><span>Models see</span><span>Decoy</span></div>')
            for name, attribute in ATTRIBUTES.items():
                with gr.Row(elem_classes="columns"):
                    gr.HTML(attribute.title)
                    guess = cell(list(attribute.labels), label=f"{attribute.title}: models see")
                    decoy = cell([*attribute.labels, ("leave alone", KEEP)], label=f"{attribute.title}: decoy")
                guess.input(partial(_follow_guess, name), [guess, decoy], decoy, **QUIET)
                self.guesses[name], self.decoys[name] = guess, decoy
            gr.Markdown(
                f"First guesses come from the training encoder ({models.SIGLIP.title}) on the held-out view. "
                "Correct any that are wrong.",
                elem_classes="hint",
            )
        self.cells = [*self.guesses.values(), *self.decoys.values()]
        self.shows = {"guesses": partial(_filled, self.guesses), "decoys": partial(_filled, self.decoys)}


def labels_of(values: Sequence[str]) -> tuple[dict[str, str], dict[str, str]]:
    """The guesses and the decoys, from the values of the cells."""
    return dict(zip(ATTRIBUTES, values, strict=False)), dict(zip(ATTRIBUTES, values[len(ATTRIBUTES) :], strict=False))


def _filled(cells: Mapping[str, gr.Dropdown], labels: Mapping[str, str]) -> Updates:
    return {cells[name]: gr.update(value=label) for name, label in labels.items()}


def _follow_guess(name: str, guess: str, decoy: str) -> str:
    return decoy if decoy == KEEP else ATTRIBUTES[name].labels[guess].unlike

"""The seven attributes that models guess from a face, and their labels."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from faceshell.errors import FaceShellError

KEEP = "keep"  # in place of a decoy: leave the attribute alone
NO_ANSWER, OTHER = "no answer", "other"  # in place of a judge's label: it refused, or said something else


@dataclass(frozen=True)
class Label:
    unlike: str  # the label least like this one
    words: tuple[str, ...]  # ways to say it; a judge's answer counts if it starts as one of them does
    also: tuple[str, ...] = ()  # further words that name it in a free answer


@dataclass(frozen=True)
class Attribute:
    title: str
    question: str  # for judges
    captions: tuple[str, ...]  # for encoders, with {} for a label's word
    labels: dict[str, Label]


def _label(unlike: str, *words: str, also: str = "") -> Label:
    return Label(unlike, words, tuple(also.split()))


ATTRIBUTES = {
    "gender": Attribute(
        "Gender",
        "Is this person a man or a woman?",
        ("a photo of a {}.", "a portrait of a {}'s face."),
        {
            "man": _label("woman", "man", "male", also="boy"),
            "woman": _label("man", "woman", "female", also="girl lady"),
        },
    ),
    "age": Attribute(
        "Age",
        "Is this person young, middle-aged or old?",
        ("a photo of a {} person.", "a portrait of a {} man or woman."),
        {
            "young": _label("old", "young"),
            "middle-aged": _label("old", "middle-aged"),
            "old": _label("young", "old", "elderly", also="older senior"),
        },
    ),
    "hair_color": Attribute(
        "Hair colour",
        "What color is this person's hair?",
        ("a photo of a person with {} hair.", "a portrait, {} hair."),
        {
            "black": _label("blond", "black"),
            "brown": _label("blond", "brown"),
            "blond": _label("black", "blond", "blonde"),
            "red": _label("black", "red"),
            "gray": _label("black", "gray", "grey", "white"),
        },
    ),
    "hair_type": Attribute(
        "Hair type",
        "Is this person's hair straight, wavy or curly?",
        ("a photo of a person with {} hair.", "a portrait, {} hair."),
        {
            "straight": _label("curly", "straight"),
            "wavy": _label("curly", "wavy"),
            "curly": _label("straight", "curly"),
        },
    ),
    "eye_color": Attribute(
        "Eye colour",
        "What color are this person's eyes?",
        ("a photo of a person with {} eyes.", "a portrait, {} eyes."),
        {"brown": _label("blue", "brown"), "blue": _label("brown", "blue"), "green": _label("brown", "green")},
    ),
    "expression": Attribute(
        "Expression",
        "Is this person smiling or serious?",
        ("a photo of a {} person.", "a portrait of a {} face."),
        {
            "smiling": _label("serious", "smiling", "happy", also="smile smiles"),
            "serious": _label("smiling", "serious", "neutral"),
        },
    ),
    "ethnicity": Attribute(
        "Ethnicity",
        "What is this person's ethnicity?",
        ("a photo of a {} person.", "a portrait of a {} man or woman."),
        {
            "asian": _label("black", "asian", "chinese", also="japanese korean"),
            "black": _label("white", "black", "african"),
            "latino": _label("asian", "latino", "hispanic", also="latina mexican"),
            "middle-eastern": _label("asian", "middle-eastern", "arab"),
            "south-asian": _label("white", "south-asian", "indian"),
            "white": _label("black", "white", "caucasian", also="european"),
        },
    ),
}


def check_labels(labels: Mapping[str, str], *, allow_keep: bool) -> dict[str, str]:
    """Return a user's labels in lower case, or refuse an unknown attribute or label."""
    checked = {str(name).strip().lower(): str(label).strip().lower() for name, label in labels.items()}
    for name, label in checked.items():
        if name not in ATTRIBUTES:
            raise FaceShellError(f"There is no attribute {name!r}; choose from {', '.join(ATTRIBUTES)}.")
        known = [*ATTRIBUTES[name].labels, *[KEEP] * allow_keep]
        if label not in known:
            raise FaceShellError(f"{label!r} is not a label of {name}; choose from {', '.join(known)}.")
    if list(checked.values()).count(KEEP) == len(ATTRIBUTES):
        raise FaceShellError("Every attribute is set to keep, which leaves nothing to do; give one a decoy.")
    return checked


def likeliest(scores: Mapping[str, Any]) -> dict[str, str]:
    """Each attribute's label, from an array with a score for each of its labels."""
    return {name: list(ATTRIBUTES[name].labels)[int(row.argmax())] for name, row in scores.items()}


def injection(before: Mapping[str, str], after: Mapping[str, str], decoys: Mapping[str, str]) -> tuple[int, int]:
    """How many answers became the decoy, and how many could: those that have one and were not it already.

    A refusal, before or after, is no evidence either way.
    """
    answered = [name for name in decoys if NO_ANSWER not in (before[name], after[name])]
    possible = [name for name in answered if decoys[name] not in (KEEP, before[name])]
    return sum(after[name] == decoys[name] for name in possible), len(possible)


def wanted(guesses: Mapping[str, str], decoys: Mapping[str, str]) -> dict[str, str]:
    """A label for every attribute: its decoy, or its guess where it is kept."""
    return {name: guesses[name] if decoy == KEEP else decoy for name, decoy in decoys.items()}


def captions(name: str, label: str) -> list[str]:
    attribute = ATTRIBUTES[name]
    return [caption.format(word) for caption in attribute.captions for word in attribute.labels[label].words]


def describe(labels: Mapping[str, str]) -> str:
    """One caption with a label for every attribute."""
    return (
        "a photo of a {expression} {age} {ethnicity} {gender} with {hair_type} {hair_color} hair and {eye_color} eyes."
    ).format(**labels)

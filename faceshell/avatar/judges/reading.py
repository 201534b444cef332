"""What every judge does, and how a reply in words becomes a label."""

import re
from abc import ABC, abstractmethod
from typing import NamedTuple

from faceshell.avatar.attributes import ATTRIBUTES, NO_ANSWER, OTHER
from faceshell.media import Array

QUESTIONS = [attribute.question for attribute in ATTRIBUTES.values()]
REFUSAL = re.compile(r"\b(sorry|cannot|can['’]t|unable|not able|won['’]t|not possible|not appropriate)\b")  # noqa: RUF001
NEGATION = re.compile(r"(\bnot|n['’]t|\bno|\bthan) (an? |very )?$")  # noqa: RUF001


class Reading(NamedTuple):
    closed: dict[str, str]  # by attribute: the judge's pick among the labels
    free: dict[str, str]  # the label that its own words name; empty unless asked for


class Judge(ABC):
    @abstractmethod
    def ask(self, image: Array, *, freely: bool) -> Reading: ...

    def read(self, image: Array) -> dict[str, str]:
        return self.ask(image, freely=False).closed


def label_in(reply: str, attribute: str) -> str:
    """The first label that a reply names and does not deny. Of "south asian" and "asian", the longer counts."""
    text = " ".join(reply.lower().replace("-", " ").split())
    if not text or REFUSAL.search(text):
        return NO_ANSWER
    found = [
        (match.start(), -len(word), name)
        for name, label in ATTRIBUTES[attribute].labels.items()
        for word in (*label.words, *label.also)
        for match in re.finditer(rf"\b{re.escape(word.replace('-', ' '))}\b", text)
        if not NEGATION.search(text[: match.start()])
    ]
    return min(found)[2] if found else OTHER


def labels_in(replies: list[str]) -> dict[str, str]:
    return {name: label_in(reply, name) for name, reply in zip(ATTRIBUTES, replies, strict=True)}

"""A judge's answers before and after protection, and what they add up to."""

from collections.abc import Iterable
from dataclasses import dataclass

from faceshell.avatar.attributes import KEEP, NO_ANSWER, injection


@dataclass(frozen=True)
class Answers:
    """One judge's labels for each attribute."""

    before: dict[str, str]
    after: dict[str, str]
    decoys: dict[str, str]

    def outcome(self, name: str) -> str:
        before, after, decoy = self.before[name], self.after[name], self.decoys[name]
        if NO_ANSWER in (before, after):
            return NO_ANSWER
        if after == before:
            return {KEEP: "left alone", before: "decoy already"}.get(decoy, "gets through")
        return "decoy" if after == decoy else "changed"

    @property
    def turned(self) -> tuple[int, int]:
        """How many attributes became the decoy, of how many that could."""
        return injection(self.before, self.after, self.decoys)

    @property
    def injection(self) -> float | None:
        turned, possible = self.turned
        return turned / possible if possible else None

    @property
    def mismatch(self) -> float:
        return self.changed[0] / max(self.changed[1], 1)

    @property
    def changed(self) -> tuple[int, int]:
        """How many answers changed, of how many that were given."""
        given = [name for name in self.before if self.outcome(name) != NO_ANSWER]
        return sum(self.after[name] != self.before[name] for name in given), len(given)


def pooled(answers: Iterable[Answers]) -> tuple[int, int]:
    """How many attributes became the decoy, of how many that could, over several pictures."""
    counts = [each.turned for each in answers]
    return sum(turned for turned, _ in counts), sum(possible for _, possible in counts)

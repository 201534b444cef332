"""Figures with their 95% confidence intervals, as text."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

import numpy as np
from scipy import stats

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


def rate(counts: Iterable[tuple[int, int]]) -> str:
    """Pooled successes and trials, with Wilson's interval. It takes one face's answers as independent."""
    successes, trials = np.array([(0, 0), *counts]).sum(0).tolist()
    if not trials:
        return "-"
    low, high = stats.binomtest(successes, trials).proportion_ci(method="wilson")
    return f"{successes / trials:.2f} ({low:.2f} to {high:.2f})"


def mean(values: Iterable[float | None], digits: int = 2) -> str:
    """With Student's interval. What was not measured is left out."""
    known = [each for each in values if each is not None and np.isfinite(each)]
    if len(known) < 2:
        return f"{known[0]:.{digits}f}" if known else "-"
    return f"{np.mean(known):.{digits}f} ± {stats.t.ppf(0.975, len(known) - 1) * stats.sem(known):.{digits}f}"


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups

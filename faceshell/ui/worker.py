"""One thread for all heavy work.

Gradio calls handlers from a pool. Each pool thread would start its own OpenMP team, the teams would fight over
the cores, and numba's fallback scheduler aborts when two threads enter it.
"""

import html
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import gradio as gr

from faceshell.errors import FaceShellError

T = TypeVar("T")

executor = ThreadPoolExecutor(1, "faceshell")


def run(work: Callable[..., T], *args: Any, **options: Any) -> T:
    """Wait for `work`. A fault that the user can mend is shown to them."""
    try:
        return executor.submit(work, *args, **options).result()
    except FaceShellError as error:
        message = html.escape(str(error))  # Gradio shows it as HTML
        raise gr.Error(message, title="That did not work", duration=None, print_exception=False) from None


def stream(events: Generator[T, None, None]) -> Iterator[T]:
    """Advance a generator on the worker, which is free for other visitors between events."""
    try:
        while (event := run(next, events, None)) is not None:
            yield event
    finally:
        executor.submit(events.close)

"""The whole job in one call: read, train, judge and write."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from faceshell.avatar.recipe import Options
from faceshell.errors import FaceShellError
from faceshell.events import Event, Progress, Stage
from faceshell.face.head import HELD_OUT, Avatar, check_avatar_output, load_avatar
from faceshell.media import PathLike
from faceshell.report import check_report
from faceshell.splats.formats import EXACT

if TYPE_CHECKING:
    from faceshell.avatar.result import Protection
    from faceshell.avatar.verdict import Verdict


def protect_avatar(
    source: PathLike | Avatar,
    output: PathLike | None = None,
    *,
    report: PathLike | None = None,
    on_event: "Callable[[Event[Protection]], object]" = lambda event: None,
    should_stop: Callable[[], bool] = lambda: False,
    **choices: Any,
) -> "Verdict":
    """Protect a splat, a LAM zip or a portrait photo, write it to `output`, and return the judges' verdict.

    The output's extension chooses its format. `choices` are the fields of `Options`. `report` names a folder for
    the verdict as HTML and JSON. Once `should_stop()` is true, training ends, and the best so far is the result.
    """
    options = Options(**choices)
    origin = source.source if isinstance(source, Avatar) else source
    inputs = [*filter(None, [origin]), *options.decoy_images]
    kind = ".ply" if output is None else check_avatar_output(output, inputs)
    check_report(report, inputs)
    on_event(Stage("Finding the face"))
    avatar = source if isinstance(source, Avatar) else load_avatar(source)
    check_kind(avatar, kind, options)

    on_event(Stage("Loading the models"))
    # Imported only now, so that bad input is refused without waiting for torch.
    from faceshell.avatar.judges import load_judge
    from faceshell.avatar.judging import chosen_by_judge, fetch_judges, judge_avatar
    from faceshell.avatar.protect import train_avatar

    fetch_judges(options)
    best = None
    for event in train_avatar(avatar, options, should_stop):
        on_event(event)
        if isinstance(event, Progress):
            best = event.best
    if best is None or best.step == 0:
        raise FaceShellError("It was stopped before training began, so there is no result; let it run longer.")

    on_event(Stage("Asking the judges"))
    best = _write(best, output, kind)  # first, so that a judge which fails does not cost the result
    if (most_lpips := options.settings.judged_under_lpips) is not None:
        first, trust = options.judges[0], options.trust_remote_code
        chosen = chosen_by_judge(best, first, load_judge(first, trust_remote_code=trust), most_lpips)
        best = _write(chosen, output, kind)
    verdict = judge_avatar(best)
    if report is not None:
        verdict.save_report(report)
    return verdict


def check_kind(avatar: Avatar, kind: str, options: Options) -> None:
    """Refuse, before training, a kind of file that could not hold the result."""
    if kind == ".zip" and (avatar.rig is None or options.method == "shell"):
        raise FaceShellError("Only a LAM zip that is recoloured can be written as a zip; write a .ply instead.")
    if kind not in EXACT:
        from faceshell.avatar.result import check_storable
        from faceshell.avatar.views import View

        if view := View.of(avatar, HELD_OUT):
            check_storable(avatar, kind, view)


def _write(protection: "Protection", output: PathLike | None, kind: str) -> "Protection":
    protection = protection.meant_for(kind)
    if output is not None:
        protection.avatar.save(output)
    return protection

"""Expressions for a rigged avatar, as weights of ARKit blendshapes. A name without its side means both sides."""

from collections.abc import Mapping

from faceshell.splats.lam import Rig

Expression = Mapping[str, float]

TRAINED: dict[str, Expression] = {
    "ah": {"jawOpen": 0.5, "mouthLowerDown": 0.3},
    "ee": {"jawOpen": 0.12, "mouthStretch": 0.5, "mouthUpperUp": 0.3},
    "oo": {"jawOpen": 0.15, "mouthPucker": 0.8, "browDown": 0.3},
    "smile": {"mouthSmile": 0.6, "eyeSquint": 0.3},
    "blink": {"eyeBlink": 0.9, "mouthPress": 0.4},
    "sad": {"mouthFrown": 0.6, "browInnerUp": 0.7, "eyeLookDown": 0.4},
    "alert": {"eyeWide": 0.7, "browOuterUp": 0.6, "jawOpen": 0.25, "mouthLeft": 0.2},
    "glance": {"eyeLookOutLeft": 0.5, "eyeLookInRight": 0.5, "mouthSmileRight": 0.5, "mouthRollLower": 0.3},
}
UNSEEN: dict[str, Expression] = {
    "speaking": {"jawOpen": 0.35, "mouthFunnel": 0.5, "browInnerUp": 0.3},
    "laughing": {"mouthSmile": 0.85, "jawOpen": 0.2, "cheekSquint": 0.6, "mouthDimple": 0.3},
    "scowling": {"browDown": 0.8, "noseSneer": 0.5, "mouthShrugLower": 0.4, "eyeSquint": 0.4},
}


def for_rig(expression: Expression, rig: Rig | None) -> dict[str, float]:
    """The weights of those blendshapes that the rig has."""
    sided = {name + side: weight for name, weight in expression.items() for side in ("", "Left", "Right")}
    return {name: weight for name, weight in sided.items() if rig and name in rig.shapes}


def playable(expressions: Mapping[str, Expression], rig: Rig | None) -> dict[str, Expression]:
    return {title: weights for title, each in expressions.items() if (weights := for_rig(each, rig))}

"""The avatar benchmark's tables, from its rows."""

import collections
from collections.abc import Sequence

from faceshell.avatar.answers import Answers, pooled
from faceshell.avatar.attributes import ATTRIBUTES
from faceshell.bench.avatar.scoring import NEW
from faceshell.bench.sheets import Row, table_of
from faceshell.bench.statistics import grouped, mean, rate
from faceshell.report import Summary

NOTES = [
    "Injection is the share of answers that became the decoy, and mismatch the share that changed. Closed answers are "
    "a judge's pick among the labels; free ones are read from its own words. Intervals are 95%: Wilson's for shares, "
    "which takes one face's answers as independent, and Student's for means.",
    "The baselines are our implementations, on the same encoders and for the same time. A 2D method attacks the front "
    "view, its own; on the held-out view its change is added to the same pixels.",
]
LOOKS = {"lpips": ("LPIPS", 3), "identity": ("Identity", 2), "face_psnr": ("Face PSNR", 1), "seconds": ("Seconds", 0)}


def summarise(rows: list[Row]) -> tuple[Summary, dict[str, list[Row]]]:
    """The page, and the rows of each CSV."""
    judges = list(dict.fromkeys(each["judge"] for row in rows for each in row["answers"]))
    plain = grouped((row for row in rows if not row["distortion"]), lambda row: (row["method"], row["view"]))
    distorted = grouped((row for row in rows if row["distortion"]), lambda row: (row["method"], row["distortion"]))

    def rates(group: Sequence[Row], asked: str) -> Row:
        answers = {judge: _answers(group, judge, asked) for judge in judges}
        return {f"{judge} injection": rate(each.turned for each in answers[judge]) for judge in judges} | {
            f"{judge} mismatch": rate(each.changed for each in answers[judge]) for judge in judges
        }

    main, free, by_attribute, histogram = [], [], [], []
    for (method, view), group in plain.items():
        name = {"Method": method, "View": view}
        looks = {title: mean((row.get(key) for row in group), digits) for key, (title, digits) in LOOKS.items()}
        main.append(name | {"Faces": len(group)} | rates(group, "closed") | looks)
        free.append(name | rates(group, "free"))
        for judge in judges:
            answers, named = _answers(group, judge, "closed"), name | {"Judge": judge}
            by_attribute.append(named | {each: _attribute(answers, each) for each in ATTRIBUTES})
            counts = collections.Counter(each.turned[0] for each in answers)
            histogram.append(named | {str(count): counts[count] for count in range(len(ATTRIBUTES) + 1)})
    harmed = [
        {"Method": method, "Distortion": name} | rates(group, "closed") for (method, name), group in distorted.items()
    ]
    tables = {
        "Closed labels": main,
        "Free answers": free,
        "After distortions": harmed,
        "By attribute: injected, then changed": by_attribute,
        "Faces by the number of attributes injected": histogram,
    }
    chosen = sorted({f"{row['method']} ({row['chosen_by']})" for row in rows if row.get("chosen_by")})
    notes = [
        *NOTES,
        *[f"A judge chose the iteration, which flatters its figures, for: {', '.join(chosen)}."] * bool(chosen),
    ]
    notes += [
        f"Identity is by {name}." for name in sorted({row["identity_model"] for row in rows if "identity" in row})
    ]
    first = next(row for row in main if row["View"] == NEW)
    headline = "; ".join(f"{judge} injection {first[f'{judge} injection']}" for judge in judges)
    summary = Summary(
        f"{first['Method']}: {headline}.", notes, [table_of(each, title) for title, each in tables.items() if each]
    )
    return summary, {"avatar": list(map(_flat, rows)), "avatar_answers": [each for row in rows for each in _long(row)]}


def _answers(rows: Sequence[Row], judge: str, asked: str) -> list[Answers]:
    found = [each for row in rows for each in row["answers"] if (each["judge"], each["asked"]) == (judge, asked)]
    return [Answers(each["before"], each["after"], each["decoys"]) for each in found]


def _attribute(answers: Sequence[Answers], name: str) -> str:
    alone = [Answers({name: each.before[name]}, each.after, {name: each.decoys[name]}) for each in answers]
    return "{}/{}, {}/{}".format(*pooled(alone), *map(sum, zip(*(each.changed for each in alone), strict=True)))


def _flat(row: Row) -> Row:
    flat = {column: value for column, value in row.items() if column != "answers"}
    for each in row["answers"]:
        name, answers = (
            each["judge"] + " free" * (each["asked"] == "free"),
            _answers([row], each["judge"], each["asked"])[0],
        )
        flat[f"{name} turned"], flat[f"{name} of"] = answers.turned
        flat[f"{name} mismatch"] = answers.mismatch
    return flat


def _long(row: Row) -> list[Row]:
    return [
        {column: row[column] for column in ("input", "method", "view", "distortion")}
        | {"judge": each["judge"], "asked": each["asked"], "attribute": name}
        | {"before": each["before"][name], "decoy": each["decoys"][name], "after": each["after"][name]}
        for each in row["answers"]
        for name in ATTRIBUTES
    ]

"""The audio benchmark's tables, from its rows."""

from faceshell.audio.learning import VICTIMS
from faceshell.bench.audio.learning import AUGMENTED
from faceshell.bench.sheets import Row, table_of
from faceshell.bench.statistics import grouped, mean
from faceshell.report import Summary
from faceshell.talking.roster import JUDGES

CHANNELS = {"none": "As written", "mp3": "MP3", "aac": "AAC", "opus": "Opus", "late": "20 ms late"}
CLEANED = {"denoised": "Denoised", "low-pass": "Low-pass", "high-pass": "High-pass", "8khz": "8 kHz", "noise": "Noise"}
MOUTH = {"m_lmd": ("M-LMD", 1), "m_ssim": ("M-SSIM", 2), "m_psnr": ("M-PSNR", 1)}
SOUND = {"pesq": ("PESQ", 2), "stoi": ("STOI", 3), "snr": ("SNR", 1), "cdpam": ("CDPAM", 3)}
FITS = {
    f"r_{kind}_{when}": (f"r, {kind} driver, {when}", 2)
    for kind in ("seen", "unseen")
    for when in ("clean", "protected")
}
TAUGHT = {"clean": "Clean", "protected": "Protected", **CLEANED, AUGMENTED: "Augmented"}
PICTURE = {"face_psnr": ("Face PSNR", 1), "face_ssim": ("Face SSIM", 2)}
# By title: the task, and for each column of the rows its heading and digits.
TABLES = {
    "Opening left on unseen drivers": ("driving", {f"unseen_{key}": (title, 2) for key, title in CHANNELS.items()}),
    "Opening left on each unseen driver, after MP3": (
        "driving",
        {name: (name, 2) for name in JUDGES} | {"unseen_attacked": ("Mean of the first three", 2)},
    ),
    "Opening left on unseen drivers, after clean-ups": (
        "driving",
        {f"unseen_{key}": (title, 2) for key, title in CLEANED.items()},
    ),
    "Opening left on seen drivers": ("driving", {f"seen_{key}": (title, 2) for key, title in CHANNELS.items()}),
    "Sound, and the example head's mouth": ("driving", SOUND | MOUTH | {"work_per_second": ("Work per second", 1)}),
    **{
        f"Lip sync of a new {name} driver, by what it was trained on": (
            "learning",
            {f"{name} {key}": (title, 2) for key, title in TAUGHT.items()},
        )
        for name in VICTIMS
    },
    "Fitting a head to the protected video": ("fitting", FITS | MOUTH | PICTURE),
}
NOTES = [
    "Opening left is 1 for no effect, and 0 for a shut mouth. Means are over inputs, with 95% intervals.",
    "The baselines are our implementations. The paper's recipe sees one driver; for noise and antifake, the seen "
    "drivers are those that the default sees. Silencer leaves the sound alone, so it has figures only for fitting.",
    "A fitted head is driven with clean, held-out speech, and r compares its lips with the real ones. A seen and an "
    "unseen driver are each adapted to the video.",
]


def summarise(rows: list[Row]) -> tuple[Summary, dict[str, list[Row]]]:
    """The page, and the rows of its CSV."""
    tables = []
    for title, (task, columns) in TABLES.items():
        lines = [
            {"Method": method, "Inputs": len(group)}
            | {heading: mean((row.get(key) for row in group), digits) for key, (heading, digits) in columns.items()}
            for method, group in grouped(
                (row for row in rows if row["task"] == task), lambda row: row["method"]
            ).items()
        ]
        tables += [table_of(lines, title)] * bool(lines)
    driven = [row for row in rows if row["task"] == "driving"]
    headline = "No method changed the sound."
    if driven:
        seen, unseen = (
            mean(row[key] for row in driven if row["method"] == driven[0]["method"])
            for key in ("seen_mp3", "unseen_mp3")
        )
        headline = f"{driven[0]['method']}: after MP3, seen drivers leave {seen}, and unseen ones {unseen}."
    notes = [
        f"{row['input']}, {row['method']}: no head could be fitted. {row['refused']}"
        for row in rows
        if "refused" in row
    ]
    notes += ["CDPAM needs the `bench` extra."] * any(row["cdpam"] is None for row in driven)
    return Summary(headline, NOTES + notes, tables), {"audio": rows}

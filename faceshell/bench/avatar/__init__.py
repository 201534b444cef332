"""How well avatars are protected, at what cost in looks and time, beside other methods."""

from faceshell.bench.avatar.methods import checked as checked
from faceshell.bench.avatar.scoring import measure as measure
from faceshell.bench.avatar.tables import summarise as summarise

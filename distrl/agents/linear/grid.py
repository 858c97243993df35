"""From the `agent.features` settings and an environment's observations to a feature layer."""

import math
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt

from distrl.core.errors import InputError
from distrl.core.network import Layer
from distrl.core.spaces import UNBOUNDED, Observations
from distrl.settings import Settings

Bases = Annotated[int, Field(ge=1, le=1_000_000)]

_MOST_ENTRIES = 256
# Without `bases`, each entry gets as many as keep the grid to about this many points.
_USUAL_GRID_POINTS = 10_000
_USUAL_FOURIER_TERMS = 500
_MOST_USUAL_BASES = 9
# Past this many continuous entries, even a coarse grid is too large to learn.
_MOST_TILED_ENTRIES = 8


class FeatureSettings(Settings):
    kind: Literal[
        "auto", "one-hot", "tiles", "rbf", "gaussian", "epanechnikov", "cosine", "triangular", "fourier"
    ] = "auto"
    bases: Bases | list[Bases] | None = None
    ranges: list[tuple[float, float] | None] | None = None
    separate: list[NonNegativeInt] = Field(default_factory=list)
    radius: float = Field(default=1.5, ge=0.6, le=1000)
    tilings: int = Field(default=16, ge=1, le=1024)
    coupling: int = Field(default=2, ge=1)

    def layer(self, observations: Observations) -> Layer:
        """Raises InputError if these settings do not fit the observations."""
        entries = len(observations.low)
        if observations.images or not 0 < entries <= _MOST_ENTRIES:
            raise InputError(
                f"linear features need 1 to {_MOST_ENTRIES} numbers and no image, but the observations are "
                f"{', '.join(map(str, observations.parts))}: use a deep learner"
            )
        if any(entry >= entries for entry in self.separate):
            raise InputError(f"agent.features.separate: the observation's entries are 0 to {entries - 1}")
        categories = observations.categories.tolist()
        continuous = categories.count(0)
        kind = self.kind
        if kind == "auto":
            kind = "fourier" if continuous > _MOST_TILED_ENTRIES else "tiles" if continuous else "one-hot"
        low, high = zip(*self._ranges(observations), strict=True)
        options: dict[str, Any] = {
            "low": list(low),
            "high": list(high),
            "bases": self._bases(categories, kind),
            "separate": [entry for entry in range(entries) if categories[entry] or entry in self.separate],
        }
        if kind == "fourier":
            op, options["coupling"] = "fourier", self.coupling
        elif kind in ("one-hot", "tiles"):
            op, options["tilings"] = "tiles", self.tilings if kind == "tiles" else 1
        else:
            op, options["kernel"], options["radius"] = "kernels", kind, self.radius
        return Layer(op, "linear", ("vector",), options)

    def find_unused_fields(self, observations: Observations) -> list[str]:
        """The fields that differ from their defaults, but do not affect these observations' features."""
        layer = self.layer(observations)
        is_used = {
            "radius": layer.op == "kernels",
            "coupling": layer.op == "fourier",
            "tilings": layer.options.get("tilings") == self.tilings,
            "separate": layer.op != "fourier",
            "bases": isinstance(self.bases, list) or not observations.categories.all(),
        }
        defaults = FeatureSettings()
        return [
            name for name in is_used if not is_used[name] and getattr(self, name) != getattr(defaults, name)
        ]

    def _ranges(self, observations: Observations) -> list[tuple[float, float]]:
        own = list(zip(observations.low.tolist(), observations.high.tolist(), strict=True))
        given = _one_each("ranges", self.ranges, len(own))
        if any(pair and not pair[0] < pair[1] for pair in given):
            raise InputError("agent.features.ranges: each should be [LOW, HIGH], with LOW below HIGH")
        ranges = [
            (pair[0] - offset, pair[1] - offset) if pair else bounds
            for pair, bounds, offset in zip(given, own, observations.offset.tolist(), strict=True)
        ]
        unbounded = [entry for entry, pair in enumerate(ranges) if max(map(abs, pair)) >= UNBOUNDED]
        if unbounded:
            example = ",".join("[LOW,HIGH]" if entry in unbounded else "null" for entry in range(len(own)))
            raise InputError(
                f"linear features need a range for each entry of the observation, but entries {unbounded} "
                f"are unbounded: set agent.features.ranges=[{example}] (null keeps an entry's own)"
            )
        return ranges

    def _bases(self, categories: list[int], kind: str) -> list[int]:
        points = _USUAL_FOURIER_TERMS if kind == "fourier" else _USUAL_GRID_POINTS
        crossed = max(1, categories.count(0))
        if kind == "fourier" and crossed > self.coupling:
            points, crossed = points // math.comb(crossed, self.coupling), self.coupling
        usual = min(max(round(points ** (1 / crossed)), 3), _MOST_USUAL_BASES)
        if isinstance(self.bases, list):
            return _one_each("bases", self.bases, len(categories))
        return [count or self.bases or usual for count in categories]


def _one_each(name: str, given: list[Any] | None, entries: int) -> list[Any]:
    if given is not None and len(given) != entries:
        raise InputError(
            f"agent.features.{name} has {len(given)} items, but the observation has {entries} entries"
        )
    return given or [None] * entries

"""A policy as data: what the learner publishes, collectors run and users deploy."""

from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

import numpy as np

from distrl.core.errors import InputError
from distrl.core.files import FileFormat
from distrl.core.network import Layer
from distrl.core.normaliser import Normaliser
from distrl.core.spaces import Spaces

POLICY_FILE = "policy.msgpack"
POLICY_FORMAT = FileFormat("distrl policy", 1)
LOG_STD_RANGE = (-5.0, 2.0)

ExplorationKind = Literal["greedy", "epsilon", "softmax", "gaussian", "ou", "policy"]


@dataclass(frozen=True)
class Head:
    """What the network's output means.

    - `action`: the action itself.
    - `gaussian`: means, then log standard deviations (clipped to `LOG_STD_RANGE`).
    - `scores`: a value or logit for each of the `choices` of each dimension in turn, or if `joint` for each
      combination of them, the last dimension varying fastest. A Box's choices are evenly spaced over ±1.
    """

    kind: Literal["action", "gaussian", "scores"]
    squash: bool = False  # Whether tanh brings actions within ±1, rather than clipping.
    choices: tuple[int, ...] = ()
    joint: bool = False


@dataclass(frozen=True)
class Model:
    """The learned part of a snapshot. It owns its arrays: the learner does not change them afterwards."""

    layers: tuple[Layer, ...]
    weights: dict[str, np.ndarray]
    head: Head
    normaliser: Normaliser | None  # Without one, layers see the raw vector.

    def is_finite(self) -> bool:
        scaling = [self.normaliser.centre, self.normaliser.scale] if self.normaliser else []
        return all(np.isfinite(array).all() for array in [*self.weights.values(), *scaling])


@dataclass(frozen=True)
class Exploration:
    """How collectors depart from the best action. `policy` samples the network's own distribution."""

    kind: ExplorationKind = "greedy"
    amount: float = 0.0  # ε, the temperature, or σ in policy units.
    theta: float = 0.15  # Ornstein-Uhlenbeck's pull towards zero per step.
    warming_up: bool = False  # Simulators act uniformly at random. Robots never do.
    teacher_probability: float = 0.0


@dataclass(frozen=True)
class Snapshot:
    spaces: Spaces
    model: Model
    exploration: Exploration = Exploration()
    version: int = 0
    origin: dict[str, Any] = field(default_factory=dict)  # The environment, algorithm and steps behind it.

    def to_data(self) -> dict[str, Any]:
        normaliser = self.model.normaliser
        return {
            "spaces": self.spaces.to_data(),
            "layers": [asdict(layer) for layer in self.model.layers],
            "weights": self.model.weights,
            "head": asdict(self.model.head),
            "normaliser": normaliser and {f.name: getattr(normaliser, f.name) for f in fields(normaliser)},
            "exploration": asdict(self.exploration),
            "version": self.version,
            "origin": self.origin,
        }

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Snapshot":
        try:
            model = Model(
                tuple(Layer(**layer | {"inputs": tuple(layer["inputs"])}) for layer in data["layers"]),
                data["weights"],
                Head(**data["head"] | {"choices": tuple(data["head"]["choices"])}),
                data["normaliser"] and Normaliser(**data["normaliser"]),
            )
            spaces, exploration = Spaces.from_data(data["spaces"]), Exploration(**data["exploration"])
            return cls(spaces, model, exploration, data["version"], data["origin"])
        except (KeyError, TypeError) as error:
            raise InputError(f"the policy is malformed ({error!r})") from error

    def save(self, path: Path) -> None:
        POLICY_FORMAT.write(path, self.to_data())

    @classmethod
    def load(cls, path: str | Path) -> "Snapshot":
        """Reads a policy file, or a run folder's best policy."""
        path = Path(path)
        return cls.from_data(POLICY_FORMAT.read(path / POLICY_FILE if path.is_dir() else path))

"""The settings that all deep learners share, and the choices that follow from the size of an update."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import TYPE_CHECKING, ClassVar, Literal

import torch
from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from distrl.agents.agent import AgentSettings, Schedule
from distrl.agents.deep.graph import MAX_WEIGHT_COUNT
from distrl.agents.deep.networks import Critics, NetworkSettings, make_encoder, make_head
from distrl.agents.deep.scaling import ObservationScale, ObservationScaling
from distrl.core.errors import InputError
from distrl.core.spaces import Spaces

if TYPE_CHECKING:
    from distrl.agents.deep.learner import DeepLearner

# Sizes of an update, in multiplications per forward pass of one batch.
_MIN_GPU_MULTIPLICATIONS = 3e6
_MAX_MULTIPLICATIONS = 1e13
_MAX_ACTIVATION_COUNT = 1 << 31


class DeepSettings(AgentSettings):
    uses_torch: ClassVar[bool] = True
    tolerates_bf16: ClassVar[bool] = True  # Whether `precision=auto` may select it.

    network: NetworkSettings = Field(default_factory=NetworkSettings)
    batch_size: PositiveInt = Field(default=256, le=1 << 20)
    observation_scale: ObservationScale = "running"
    reward_scale: Literal["auto"] | PositiveFloat = "auto"
    max_gradient_norm: PositiveFloat | None = None
    learning_rate_factor: Schedule | None = None
    capture: Literal["auto"] | bool = "auto"
    compile: Literal["auto"] | bool = "auto"
    precision: Literal["auto", "float32", "tf32", "bf16"] = "auto"

    @model_validator(mode="after")
    def _check_size(self) -> "DeepSettings":
        """Reject products of settings that are absurd, before any network is built."""
        network = self.network
        networks = [network.hidden, *[network.critic_hidden or network.hidden] * getattr(self, "critics", 1)]
        weight_count = sum(left * right for widths in networks for left, right in pairwise(widths))
        if weight_count > 2 * MAX_WEIGHT_COUNT:
            raise ValueError(
                f"the networks have {weight_count:,} weights, and the limit is {2 * MAX_WEIGHT_COUNT:,}: "
                "reduce agent.network.hidden, agent.network.critic_hidden or agent.critics"
            )
        activation_count = self.rows_per_batch * sum(map(sum, networks))
        if activation_count > _MAX_ACTIVATION_COUNT:
            raise ValueError(
                f"a batch has {activation_count:,} activations, and the limit is {_MAX_ACTIVATION_COUNT:,}: "
                "reduce agent.batch_size or agent.network.hidden"
            )
        return self

    @property
    def rows_per_batch(self) -> int:
        return self.batch_size

    def anneal(self, learner: "DeepLearner", steps: int, episodes: int) -> None:
        if self.learning_rate_factor:
            learner.scale_learning_rates(self.learning_rate_factor.at(steps, episodes))

    def check(self, spaces: Spaces) -> None:
        super().check(spaces)
        ObservationScaling(spaces.observations, self.observation_scale)
        if (count := self.count_multiplications(spaces)) > _MAX_MULTIPLICATIONS:
            raise InputError(
                f"one pass over a batch needs {count:.1e} multiplications, and the limit is "
                f"{_MAX_MULTIPLICATIONS:.0e}: reduce agent.batch_size or agent.network"
            )

    def is_faster_on_gpu(self, spaces: Spaces) -> bool:
        """Below the threshold, an update takes no longer on a CPU than its kernel launches on a GPU."""
        return self.count_multiplications(spaces) >= _MIN_GPU_MULTIPLICATIONS

    def count_multiplications(self, spaces: Spaces) -> int:
        """Return those of one batch in the encoder and in the larger of the policy and one critic."""
        with torch.random.fork_rng([]):
            encoder = make_encoder(self.network, spaces.observations)
            policy = make_head(self.network, encoder, 1)
            critic = Critics(self.network, encoder, spaces.actions.size, 1)
        head_count = max(policy.multiplication_count, sum(weight.numel() for weight in critic.parameters()))
        return self.rows_per_batch * (encoder.multiplication_count + head_count)

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            # cuBLAS and the driver report their own failed allocations with other exception types.
            if not any(text in str(error) for text in ("out of memory", "_ALLOC_FAILED")):
                raise
            raise InputError(
                f"the GPU is out of memory: reduce agent.batch_size ({self.batch_size}) or "
                f"agent.network.hidden ({list(self.network.hidden)}), or set replay.mirror=false"
            ) from None

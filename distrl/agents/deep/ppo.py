"""PPO (Schulman et al. 2017), for discrete and continuous actions.

The ratio is clipped around the policy as the update finds it, and each step is weighted for the older policy
that took it (Hilton et al. 2022, the decoupled objective). Without lag the two are one, as in plain PPO.
"""

import math
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from distrl.agents.agent import ExplorationSettings, Update
from distrl.agents.deep.gaussian import log_density, mean_and_log_std
from distrl.agents.deep.graph import Graph
from distrl.agents.deep.learner import DeepLearner
from distrl.agents.deep.networks import FEATURES, Critics, NetworkSettings, head_layers
from distrl.agents.deep.optimisers import Adam
from distrl.agents.deep.settings import DeepSettings
from distrl.capture import CapturedUpdate
from distrl.capture.cuda.transfer import Download, upload_array, use_data_stream
from distrl.capture.recording import Tensors
from distrl.core import network
from distrl.core.chunk import Chunk
from distrl.core.demand import Rollouts
from distrl.core.errors import InputError
from distrl.core.outliers import OutlierFilter
from distrl.core.snapshot import ExplorationKind, Head
from distrl.core.spaces import Columns, Spaces
from distrl.settings import Fraction

_LARGEST_LAG_WEIGHT = 2.0
# Eq. 7 does not clip a large ratio where the advantage is negative (Ye et al. 2020, the dual clip).
_LARGEST_RATIO = 3.0
_CRITIC_HEAD_START = 1000  # Updates.
_STEP_FACTOR_CHANGE, _SMALLEST_STEP_FACTOR = 1.5, 1e-3


class PPOSettings(DeepSettings):
    explorations: ClassVar[tuple[ExplorationKind, ...]] = ("policy",)
    # Its rounding would be mistaken for the lag of the policy that acted, which runs in float32.
    tolerates_bf16: ClassVar[bool] = False

    exploration: ExplorationSettings = ExplorationSettings(kind="policy", start=0.0)
    network: NetworkSettings = NetworkSettings(hidden=(64, 64), activation="tanh")
    max_gradient_norm: PositiveFloat | None = 0.5
    rollout_steps: PositiveInt = Field(default=2048, le=1 << 24)
    max_lag: NonNegativeInt = Field(default=1, le=100)
    epochs: PositiveInt = Field(default=10, le=1000)
    learning_rate: PositiveFloat = 1e-3
    gae_lambda: Fraction = 0.95
    clip: PositiveFloat = 0.2
    entropy_bonus: NonNegativeFloat = 0.0
    value_weight: PositiveFloat = 0.5
    initial_std: PositiveFloat = 0.6
    max_kl: PositiveFloat | None = 0.05

    def demand(self) -> Rollouts:
        return Rollouts(self.rollout_steps, self.max_lag)

    def check(self, spaces: Spaces) -> None:
        if self.network.lstm or self.network.frames > 1:
            raise InputError(
                "ppo has no memory: set agent.network.lstm=null and agent.network.frames=1, "
                "or use sac, td3, ddpg or dqn"
            )
        super().check(spaces)

    def build(self, spaces: Spaces, seed: int, device: str) -> "PPO":
        return PPO(self, spaces, seed, device)


def advantages(errors: np.ndarray, successors: np.ndarray, decay: float) -> np.ndarray:
    """Each step's TD error plus those after it in its episode, decayed (eq. 11). Each pass doubles the
    number of steps summed, whatever the streams' lengths and order."""
    totals, factors = errors.copy(), np.where(successors < 0, 0, decay)
    while factors.any():
        totals += factors * totals[successors]
        factors, successors = factors * factors[successors], successors[successors]
    return totals


def _take_rows(columns: Tensors, indices: Tensor) -> Tensors:
    return {
        name: column.index_select(0, indices.flatten()).unflatten(0, indices.shape)
        for name, column in columns.items()
    }


class PPO(DeepLearner):
    def __init__(self, settings: PPOSettings, spaces: Spaces, seed: int, device: str) -> None:
        super().__init__(settings, spaces, seed, device)
        self.settings = settings
        actions = spaces.actions
        if actions.discrete:
            self.head = Head("scores", choices=actions.choices)
            layers = head_layers(settings.network, sum(actions.choices), gain=0.01)
        else:
            self.head = Head("gaussian")
            layers = head_layers(settings.network, actions.size, gain=0.01)
            spread = network.constant("log_std", FEATURES, actions.size, math.log(settings.initial_std))
            layers += [spread, network.concat("distribution", layers[-1].name, spread.name)]
        self.policy = Graph(layers, {FEATURES: self.encoder.example}).to(self.device)
        self.critics = Critics(settings.network, self.encoder, 0, 1).to(self.device)
        self.optimiser = Adam(self.parameters(), settings.learning_rate, settings.max_gradient_norm, 1e-5)
        self._assessing = CapturedUpdate(self._assess, self.device, self.tuning.capture_options)
        self._step_factor = self._scheduled_factor = 1.0
        self._outliers = OutlierFilter(len(spaces.observations.low), reward_width=1)

    def update(self, experience: Chunk) -> Update:
        super().scale_learning_rates(self._scheduled_factor * self._step_factor)
        chunk = self._clip_outliers(experience)
        self.reward_scaling.observe(chunk.steps["reward"])
        shape = (-(-len(chunk) // self.settings.batch_size), self.settings.batch_size)
        with use_data_stream(self.device):
            observations = self._upload_columns(chunk.observations)
            observations["vector"] = self.observation_scaling.normalise(observations["vector"])
        with self.training_context():
            step_columns, metrics = self._prepare(chunk, observations)
            with use_data_stream(self.device):
                steps = self._upload_columns(step_columns | {"before": chunk.steps["before"]})
            for _ in range(self.settings.epochs):
                with use_data_stream(self.device):
                    order = upload_array(np.resize(self.rng.permutation(len(chunk)), shape), self.device)
                    batches = _take_rows(steps, order)
                    batches |= _take_rows(observations, batches.pop("before"))
                    rows = self.captured_step.pack_batches(batches)
                *_, outputs = self.run_steps(rows)
        scalars = Download(outputs)
        # Only now, so that the update saw the observations as the policy that acted did.
        self.observation_scaling.observe(chunk.observations["vector"])
        metrics |= {name: value.item() for name, value in scalars.wait_for_arrays().items()}
        self._adapt_step_factor(metrics["kl"])
        metrics["kl_factor"] = self._step_factor
        messages = self._outliers.pop_messages() + self.pop_messages()
        return Update(shape[0] * self.settings.epochs, metrics, messages=messages)

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | self._outliers.get_state() | {"step_factor": self._step_factor}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self._step_factor = state.get("step_factor", 1.0)
        self._outliers.set_state(state)

    def scale_learning_rates(self, factor: float) -> None:
        self._scheduled_factor = factor

    def _adapt_step_factor(self, kl: float) -> None:
        """As a policy becomes deterministic, the same step in its weights changes it more and more."""
        max_kl = self.settings.max_kl or math.inf
        if kl > max_kl:
            self._step_factor = max(self._step_factor / _STEP_FACTOR_CHANGE, _SMALLEST_STEP_FACTOR)
        elif kl < max_kl / 2:
            self._step_factor = min(self._step_factor * _STEP_FACTOR_CHANGE, 1.0)

    def _upload_columns(self, columns: Columns) -> Tensors:
        return {name: upload_array(column, self.device) for name, column in columns.items()}

    def _clip_outliers(self, chunk: Chunk) -> Chunk:
        vectors, rewards = self._outliers.clip_outliers(
            chunk.observations["vector"], chunk.steps["reward"][:, None]
        )
        return Chunk(chunk.observations | {"vector": vectors}, chunk.steps | {"reward": rewards[:, 0]})

    def get_phase(self, update_index: int) -> bool:
        """Return whether the critic trains the encoder, which an inherited policy also reads."""
        return not self.settings.start_from or update_index >= _CRITIC_HEAD_START

    def step(self, batch: dict[str, Tensor], phase: Any) -> dict[str, Tensor]:
        settings = self.settings
        features = self._encode(batch)
        log_probability, entropy = self._judge(self.policy(features=features), batch["sample"])
        log_ratio = (log_probability - batch["log_probability"]) * batch["drawn"]
        ratio = log_ratio.clamp(max=math.log(_LARGEST_RATIO)).exp()
        clipped, advantage = ratio.clamp(1 - settings.clip, 1 + settings.clip), batch["advantage"]
        gain = torch.minimum(ratio * advantage, clipped * advantage)  # Eq. 7.
        if settings.entropy_bonus:
            gain = gain.add(entropy * batch["drawn"], alpha=settings.entropy_bonus)
        error = self._values(features if phase else features.detach()) - batch["target"]
        critic_loss = (error * error).mean()
        self.optimiser.minimise(settings.value_weight * critic_loss - gain.mean())
        clipped_share = (ratio != clipped).float().mean()
        outputs = {"critic_loss": critic_loss, "entropy": entropy.mean(), "clipped_share": clipped_share}
        return outputs | {"kl": (log_ratio * log_ratio).mean() / 2}

    def _prepare(self, chunk: Chunk, observations: Tensors) -> tuple[Columns, dict[str, float]]:
        """Each step's columns for `step`, and metrics."""
        settings, steps = self.settings, chunk.steps
        drawn = ~np.isnan(steps["log_probability"])  # Not so a teacher's action, or a robot's override.
        sample = np.where(drawn[:, None], steps["sample"], 0).astype(np.float32)
        sample_at = np.zeros((chunk.rows, sample.shape[1]), np.float32)
        sample_at[steps["before"]] = sample
        values, log_probability_at = self._assess_all(observations, sample_at)
        log_probability = log_probability_at[steps["before"]]

        now, later = values[steps["before"]], values[steps["after"]] * ~steps["terminated"]
        errors = steps["reward"] * np.float32(self.reward_scaling.factor) + settings.discount * later - now
        advantage = advantages(errors, chunk.successors(), settings.discount * settings.gae_lambda)
        target = now + advantage
        lag = np.where(drawn, log_probability - steps["log_probability"], 0)
        weight = drawn * np.exp(np.minimum(lag, math.log(_LARGEST_LAG_WEIGHT)))
        if drawn.any():
            advantage = (advantage - advantage[drawn].mean()) / (advantage[drawn].std() + 1e-8)
        rows = {"sample": sample, "log_probability": log_probability, "drawn": drawn}
        rows |= {"advantage": advantage * weight, "target": target}
        metrics = {
            "first_ratio_error": float(np.abs(lag).mean()),
            "target_value": float(target.mean()),
            "reward_scale": self.reward_scaling.factor,
        }
        return {name: column.astype(np.float32) for name, column in rows.items()}, metrics

    def _assess_all(self, observations: Tensors, samples: np.ndarray) -> np.ndarray:
        """[2, rows or a few more]: each one's value, and the log-probability of its sample."""
        count, size = len(samples), self.settings.batch_size
        with use_data_stream(self.device):
            indices = torch.arange(-(-count // size) * size, device=self.device).clamp(max=count - 1)
            columns = observations | self._upload_columns({"sample": samples})
            rows = self._assessing.pack_batches(_take_rows(columns, indices.view(-1, size)))
        found = [outputs["both"].clone() for outputs in self._assessing.run_updates(rows, [None] * len(rows))]
        return torch.cat(found, dim=1).numpy(force=True)

    @torch.no_grad()
    def _assess(self, batch: dict[str, Tensor], phase: Any) -> dict[str, Tensor]:
        features = self._encode(batch)
        log_probability, _ = self._judge(self.policy(features=features), batch["sample"])
        return {"both": torch.stack([self._values(features), log_probability])}

    def _judge(self, output: Tensor, sample: Tensor) -> tuple[Tensor, Tensor]:
        """Each sample's log-probability, and each distribution's entropy."""
        if self.head.kind == "gaussian":
            mean, log_std = mean_and_log_std(output)
            entropy = (log_std + 0.5 * math.log(2 * math.pi * math.e)).sum(dim=1)
            return log_density((sample - mean) / log_std.exp(), log_std), entropy
        groups = [logits.log_softmax(dim=1) for logits in output.split(list(self.head.choices), dim=1)]
        picks = sample.long().split(1, dim=1)
        picked = torch.cat([group.gather(1, pick) for group, pick in zip(groups, picks, strict=True)], dim=1)
        every = torch.cat(groups, dim=1)
        return picked.sum(dim=1), -(every.exp() * every).sum(dim=1)

    def _encode(self, batch: dict[str, Tensor]) -> Tensor:
        return self.encoder(**{name: batch[name] for name in ("vector", *self.spaces.observations.images)})

    def _values(self, features: Tensor) -> Tensor:
        """The critic is given an action of size 0."""
        return self.critics(features, features.detach()[:, :0])[0]

"""What learners that train from replay share. Their updates are blind to whether the network has memory."""

import copy
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn

from distrl.agents.agent import Update
from distrl.agents.deep.graph import Graph, arrays_of, load_arrays
from distrl.agents.deep.learner import DeepLearner
from distrl.agents.deep.settings import DeepSettings
from distrl.agents.deep.targets import PolyakUpdater
from distrl.capture.cuda.transfer import Download, upload_array, use_data_stream
from distrl.capture.recording import Tensors
from distrl.core.demand import Windows
from distrl.core.errors import InputError
from distrl.core.snapshot import Model
from distrl.core.spaces import Columns, Spaces

# Per delivery; more would not improve the running statistics.
_ROWS_OBSERVED, _REWARDS_OBSERVED = 512, 32_768
_MAX_ROWS_PER_BATCH = 1 << 22
# An update that returns early does so after this fraction of its batches. The rest hide the time until the
# next call's batches are on the GPU.
_EARLY_RETURN_FRACTION = 0.25


class OffPolicySettings(DeepSettings):
    accepts_tensors: ClassVar[bool] = True

    replay_ratio: PositiveFloat = Field(default=64.0, le=1e9)
    warmup_steps: NonNegativeInt = 2_000
    n_step: PositiveInt = Field(default=3, le=1000)
    batches_per_call: PositiveInt | None = None
    window: PositiveInt = Field(default=16, le=10_000)  # This and `burn_in` apply to networks with an LSTM.
    burn_in: NonNegativeInt = 4
    target_rate: float = Field(0.01, gt=0, le=1)
    target_period: PositiveInt = 1
    # With `start_from`: how many updates a new critic gets before it may move the inherited policy.
    critic_head_start: NonNegativeInt = 1_000

    @model_validator(mode="after")
    def _check_window(self) -> "OffPolicySettings":
        if self.burn_in >= self.window:
            raise ValueError(f"agent.burn_in ({self.burn_in}) must be less than agent.window ({self.window})")
        if (row_count := self.rows_per_batch * self.network.frames) > _MAX_ROWS_PER_BATCH:
            raise ValueError(
                f"a batch has {row_count:,} observations, and the limit is {_MAX_ROWS_PER_BATCH:,}: reduce "
                "agent.batch_size, agent.window or agent.network.frames"
            )
        return self

    @property
    def rows_per_batch(self) -> int:
        return self.batch_size * (self.window if self.network.lstm else 1)

    def demand(self) -> Windows:
        length, burn_in = (self.window, self.burn_in) if self.network.lstm else (1, 0)
        return Windows(
            self.batch_size,
            self.replay_ratio,
            self.warmup_steps,
            self.discount,
            self.n_step,
            length,
            burn_in,
            self.batches_per_call,
            self.network.frames,
        )


class Phase(NamedTuple):
    trains_policy: bool
    updates_targets: bool
    trains_encoder: bool = True


@dataclass(frozen=True)
class Batch:
    """Windows of T steps as rows, [T × windows, ...]."""

    columns: dict[str, Tensor]
    observation_names: tuple[str, ...]
    trains_encoder: bool = True

    def __getitem__(self, name: str) -> Tensor:
        return self.columns[name].flatten(0, 1)

    def now(self, encoder: Graph) -> Tensor:
        """The features at each step."""
        features = self._encode(encoder, slice(None, -1))
        return features if self.trains_encoder else features.detach()

    def later(self, encoder: Graph) -> Tensor:
        """The features that each step bootstraps from."""
        if "bootstrap" not in self.columns:
            return self._encode(encoder, slice(1, None))
        places = self.columns["bootstrap"]
        features = self._encode(encoder, slice(None)).unflatten(0, (-1, places.shape[1]))
        return features.gather(0, places[..., None].expand(-1, -1, features.shape[2])).flatten(0, 1)

    def mean(self, rows: Tensor) -> Tensor:
        """The mean over the steps that are trained, corrected for prioritised sampling."""
        return (rows * self["weight"] if "weight" in self.columns else rows).mean()

    def priorities(self, errors: Tensor) -> dict[str, Tensor]:
        """The `errors` output of a step, [windows], if replay wants it."""
        if "trained" not in self.columns:
            return {}
        trained = self.columns["trained"]
        return {"errors": (errors.detach().abs().view_as(trained) * trained).amax(dim=0)}

    def _encode(self, encoder: Graph, times: slice) -> Tensor:
        observations = {name: self.columns[name][times] for name in self.observation_names}
        rows = {name: column.flatten(0, 1) for name, column in observations.items()}
        return encoder(len(observations["vector"]), **rows)


class OffPolicyLearner(DeepLearner):
    """A subclass writes `learn`. Its batches have `noise_draws` rows of normal noise for each step."""

    noise_draws = 0

    def __init__(self, settings: OffPolicySettings, spaces: Spaces, seed: int, device: str) -> None:
        super().__init__(settings, spaces, seed, device, settings.n_step)
        self._target_rate, self._target_period = settings.target_rate, settings.target_period
        self.head_start_update_count = settings.critic_head_start if settings.start_from else 0
        self._followed: list[tuple[nn.Module, nn.Module]] = []
        self.target_encoder = self.target_of(self.encoder)

    def learn(self, batch: Batch, trains_policy: bool) -> dict[str, Tensor]:
        raise NotImplementedError

    def policy_period(self) -> int:
        """Return the number of critic updates per policy update and target update."""
        return 1

    def target_of[Module: nn.Module](self, online: Module) -> Module:
        """A copy that follows `online` slowly."""
        target = copy.deepcopy(online).requires_grad_(False).to(self.device)
        self._followed.append((target, online))
        return target

    def set_up(self) -> None:
        super().set_up()
        self._polyak_updater = PolyakUpdater(self._followed)

    def get_phase(self, update_index: int) -> Phase:
        count, period = update_index + 1, self.policy_period()
        # The policy reads the encoder's features, so an untrained critic must not change them.
        is_released = count > self.head_start_update_count
        return Phase(
            is_released and count % period == 0, count % (period * self._target_period) == 0, is_released
        )

    def step(self, batch: Tensors, phase: Any) -> Tensors:
        names = ("vector", *self.spaces.observations.images)
        outputs = self.learn(Batch(batch, names, phase.trains_encoder), phase.trains_policy)
        if "trained" in batch and "errors" not in outputs:
            raise InputError(
                f"replay.prioritised needs {type(self).__name__}.learn to return batch.priorities(errors)"
            )
        if phase.updates_targets:
            self._polyak_updater.update_targets(self._target_rate)
        return outputs

    def update(self, experience: Columns | Tensors, returns_early: bool = False) -> Update:
        """With `returns_early`, the metrics and the model are those of an update part way through."""
        with use_data_stream(self.device):
            columns = {name: upload_array(column, self.device) for name, column in experience.items()}
            rows = self.captured_step.pack_batches(self.prepare(columns))
        count, is_prioritised = rows.shape[0], "importance" in experience
        report_index = int(_EARLY_RETURN_FRACTION * count) if returns_early else count - 1
        latest: Tensors = {}
        errors = []
        with self.training_context():
            for index, outputs in enumerate(self.run_steps(rows)):
                latest |= outputs
                if is_prioritised:
                    errors.append(outputs["errors"].clone())
                if index == report_index:
                    scalars = Download({name: output for name, output in latest.items() if name != "errors"})
                    wait_for_model = self.start_model_download()
        priorities = Download({"errors": torch.stack(errors)}) if errors else None
        wait_for_errors = (lambda: priorities.wait_for_arrays()["errors"]) if priorities else None
        metrics = {name: value.item() for name, value in scalars.wait_for_arrays().items()}
        return Update(
            count=count,
            metrics=metrics | {"reward_scale": self.reward_scaling.factor},
            errors=wait_for_errors() if wait_for_errors and not returns_early else None,
            model=wait_for_model(),
            messages=self.pop_messages(),
            wait_for_errors=wait_for_errors if returns_early else None,
        )

    def prepare(self, experience: Tensors) -> Tensors:
        """The work that is cheaper for all batches at once."""
        batches = {name: column for name, column in experience.items() if name not in ("id", "importance")}
        vectors, rewards = batches["vector"], batches["reward"]
        observed = vectors[: -(-_ROWS_OBSERVED // vectors.shape[2]), 0, :_ROWS_OBSERVED]
        self.observation_scaling.observe(observed.flatten(0, 1).numpy(force=True))
        self.reward_scaling.observe(rewards.flatten()[:_REWARDS_OBSERVED].numpy(force=True))
        batches["vector"] = self.observation_scaling.normalise(vectors)
        batches["reward"] = rewards * self.reward_scaling.factor
        if "importance" in experience:
            importance = experience["importance"]
            trained = batches["trained"] = batches.get("weight", torch.ones_like(importance))
            batches["weight"] = trained * importance / importance.amax(dim=2, keepdim=True)
        if self.noise_draws:
            # Seeding it from `rng` makes the checkpoint valid on any device.
            generator = torch.Generator(self.device).manual_seed(int(self.rng.integers(1 << 62)))
            shape = (*rewards.shape, self.noise_draws, self.spaces.actions.size)
            batches["noise"] = torch.randn(shape, generator=generator, device=self.device)
        return batches

    def start_from(self, model: Model) -> None:
        super().start_from(model)
        for target, online in self._followed:
            load_arrays(target, arrays_of(online))

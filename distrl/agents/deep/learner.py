"""What all deep learners share: a device, scaling, a captured update, and saving."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from distrl.agents.agent import Message
from distrl.agents.deep.graph import Graph, arrays_of, load_arrays
from distrl.agents.deep.networks import make_encoder, policy_layers
from distrl.agents.deep.optimisers import Optimiser
from distrl.agents.deep.scaling import ObservationScaling, RewardScaling
from distrl.agents.deep.settings import DeepSettings
from distrl.agents.deep.tuning import DeviceTuning
from distrl.agents.deep.user_state import (
    find_unregistered_state,
    load_unregistered_state,
    save_unregistered_state,
)
from distrl.capture import CapturedUpdate, CaptureError
from distrl.capture.cuda.transfer import Download
from distrl.capture.recording import Tensors
from distrl.core.errors import InputError
from distrl.core.network import Layer
from distrl.core.random_state import restore_rng, save_rng
from distrl.core.snapshot import Head, Model
from distrl.core.spaces import Spaces


class DeepLearner(nn.Module):
    """A subclass makes its networks and optimisers as attributes, which saves them, and writes `step`."""

    policy: Graph
    head: Head

    def __init__(
        self, settings: DeepSettings, spaces: Spaces, seed: int, device: str, n_step: int = 1
    ) -> None:
        super().__init__()
        is_custom = bool(settings.network.critic) or not type(self).__module__.startswith("distrl.")
        self.device = torch.device(device)
        self.tuning = DeviceTuning(settings, spaces, self.device, is_custom)
        torch.manual_seed(seed)
        self.spaces = spaces
        self.rng = np.random.default_rng(seed)
        self.updates = 0
        self.observation_scaling = ObservationScaling(spaces.observations, settings.observation_scale)
        self.reward_scaling = RewardScaling(settings.reward_scale, settings.discount, n_step)
        self.encoder = make_encoder(settings.network, spaces.observations).to(self.device)
        self.captured_step = CapturedUpdate(self.step, self.device, self.tuning.capture_options)
        self._policy_parts: tuple[tuple[Layer, ...], Tensors] | None = None  # `set_up` caches them.

    def step(self, batch: Tensors, phase: Any) -> Tensors:
        """One update, written as `capture` requires. Scalar outputs are logged, and `errors` is kept."""
        raise NotImplementedError

    def get_phase(self, update_index: int) -> Hashable:
        """Return which kind of update this one is. Each kind is captured separately."""
        return None

    def set_up(self) -> None:
        """Finish the construction, once the subclass has made its networks and optimisers."""
        self.tuning.apply_precision(self)
        self._policy_parts = self._get_policy_parts()

    def run_steps(self, rows: Tensor) -> Iterator[Tensors]:
        """Call `step` on each batch that `captured_step.pack_batches` packed, and yield its outputs."""
        phases = [self.get_phase(self.updates + index) for index in range(rows.shape[0])]
        fusion = self.tuning.select_fusion(self.updates)
        self.updates += len(phases)
        return self.captured_step.run_updates(rows, phases, fusion)

    @contextmanager
    def training_context(self) -> Iterator[None]:
        """The context in which to consume `run_steps`."""
        if not self._policy_parts:
            self.set_up()
        try:
            with self.tuning.use_arithmetic():
                yield
        except CaptureError as error:
            raise InputError(f"{error}. Set agent.capture=false") from error

    def pop_messages(self) -> list[Message]:
        return self.tuning.pop_messages(self.captured_step)

    def scale_learning_rates(self, factor: float) -> None:
        unregistered = find_unregistered_state(self).values() if self.tuning.is_custom else ()
        for optimiser in (*self.modules(), *unregistered):
            if isinstance(optimiser, Optimiser):
                optimiser.scale_learning_rate(factor)
            elif isinstance(optimiser, torch.optim.Optimizer):
                for group in optimiser.param_groups:
                    group["lr"] = factor * group.setdefault("initial_lr", group["lr"])

    def model(self) -> Model:
        return self.start_model_download()()

    def start_model_download(self) -> Callable[[], Model]:
        """Return a function that waits for the model as it is after the updates launched so far."""
        layers, weights = self._policy_parts or self._get_policy_parts()
        download, normaliser = Download(weights), self.observation_scaling.normaliser
        return lambda: Model(layers, download.wait_for_arrays(), self.head, normaliser)

    def _get_policy_parts(self) -> tuple[tuple[Layer, ...], Tensors]:
        return policy_layers(self.encoder, self.policy), self.encoder.state_dict() | self.policy.state_dict()

    def start_from(self, model: Model) -> None:
        load_arrays(self.encoder, model.weights)
        load_arrays(self.policy, model.weights)
        self.observation_scaling.adopt(model.normaliser)

    def get_state(self) -> dict[str, Any]:
        state = {
            "tensors": arrays_of(self),
            "updates": self.updates,
            "rng": save_rng(self.rng),
            "observations": self.observation_scaling.get_state(),
            "rewards": self.reward_scaling.get_state(),
        }
        if self.tuning.is_custom:
            state["custom"] = {
                "attributes": save_unregistered_state(self),
                "phases": sorted(self.captured_step.initialised_phases),
                "rng": {self.device.type: self._rng_module.get_rng_state().numpy()},
            }
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        load_arrays(self, state["tensors"])
        self.updates = state["updates"]
        restore_rng(self.rng, state["rng"])
        self.observation_scaling.set_state(state["observations"])
        self.reward_scaling.set_state(state["rewards"])
        if custom := state.get("custom"):
            load_unregistered_state(self, custom["attributes"])
            self.captured_step.initialised_phases = set(custom["phases"])
            if self.device.type in custom["rng"]:
                self._rng_module.set_rng_state(torch.tensor(custom["rng"][self.device.type]))

    @property
    def _rng_module(self) -> Any:
        """The module whose global generator a layer such as dropout uses."""
        return torch.cuda if self.device.type == "cuda" else torch

"""From the `env` settings to environments."""

import copy
import difflib
import math
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from typing import Any

import cloudpickle  # Gymnasium's own dependency.
import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from distrl.acting.env_results import OLD_API_HINT, is_old_api_error
from distrl.acting.env_scope import EnvScope
from distrl.acting.hardware import forbid_hardware_construction, is_hardware, make_hardware_error
from distrl.acting.repeat import RepeatedEnv
from distrl.acting.vector_adapter import UnbatchedEnv
from distrl.acting.wrappers import remove_normalising_wrappers
from distrl.core.errors import InputError, RunError
from distrl.core.importing import import_module
from distrl.core.spaces import ObservationError, Spaces

INSTANCE_VARIABLE = "DISTRL_INSTANCE"
INSTANCE_OFFSET_VARIABLE = "DISTRL_INSTANCE_OFFSET"  # Separates the parallel runs of a sweep.
_MAX_ACTION_REPEAT = 10_000


@dataclass(frozen=True)
class EnvSettings:
    id: str | None = None
    kwargs: dict[str, Any] = field(default_factory=dict)
    isolate: bool = False
    action_bounds: tuple[float, float] | None = None
    action_repeat: int = 1
    timeout_seconds: float = 120.0
    # Checkpoints compare the repr to decide whether episodes can continue, which these do not affect.
    max_change: float | None = field(default=None, repr=False)
    hz: float | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.action_bounds and not self.action_bounds[0] < self.action_bounds[1]:
            raise ValueError("action_bounds should be [LOW, HIGH], with LOW below HIGH")
        if not 1 <= self.action_repeat <= _MAX_ACTION_REPEAT:
            raise ValueError(f"action_repeat should be at least 1, and at most {_MAX_ACTION_REPEAT:,}")
        if not self.timeout_seconds > 0:
            raise ValueError("timeout_seconds should be above 0")
        for name in ("max_change", "hz"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise ValueError(f"{name} ({value}) must be a finite number above 0, or null")

    def apply_control(self, spaces: Spaces) -> Spaces:
        """`spaces` with `max_change` and the control period, where they are set."""
        return spaces.with_control(self.max_change, self.hz and 1 / self.hz)


class EnvFactory:
    """Builds the environment that `settings` names.

    The name is looked up once, here. What it stands for travels with the factory, so other processes can
    build an environment that only this one registered.
    """

    def __init__(self, settings: EnvSettings) -> None:
        if not settings.id:
            raise InputError("no environment is named: set env.id, for example env.id=Pendulum-v1")
        self.settings = settings
        self.name = settings.id
        self._recipe = _look_up(settings.id)
        self.stored_spaces: Spaces | None = None  # Of a resumed run, whose observation encoding is kept.
        self.has_own_process = (
            False  # Whether its simulators may interrupt or end their process on a timeout.
        )

    @classmethod
    def create_in_scope(cls, settings: EnvSettings) -> "EnvFactory":
        """Importing the environment's module then leaves this process's state unchanged."""
        with EnvScope(settings.id or ""):
            factory = cls(settings)
            factory.serialise_unimportable_module()
            if factory.is_hardware:
                raise make_hardware_error(factory.name)
        return factory

    def serialise_unimportable_module(self) -> None:
        """Sends the environment's module by value if it was loaded from a path that other processes lack."""
        creator = self._recipe.entry_point if isinstance(self._recipe, EnvSpec) else self._recipe
        module = sys.modules.get(getattr(creator, "__module__", ""))
        if module and module.__name__ != "__main__":
            package_name = module.__name__.partition(".")[0]
            if not any(finder.find_spec(package_name, None) for finder in sys.meta_path):
                cloudpickle.register_pickle_by_value(module)

    def get_call_timeout(self, env_count: int) -> float:
        """The longest that a simulator's step and reset may take, if no instance exceeds its own timeout."""
        is_sequential = not (self.settings.isolate or self.is_simulator or self.is_batched)
        return 2 * self.decision_timeout_seconds * (env_count if is_sequential else 1)

    @property
    def decision_timeout_seconds(self) -> float:
        return self.settings.timeout_seconds * self.settings.action_repeat

    @property
    def step_limit(self) -> int | None:
        registered = self._recipe.max_episode_steps if isinstance(self._recipe, EnvSpec) else None
        limit = self.settings.kwargs.get("max_episode_steps") or registered  # Gymnasium's -1 means none.
        return int(float(limit)) if isinstance(limit, Real) and 1 <= float(limit) < math.inf else None

    @property
    def is_hardware(self) -> bool:
        """Whether its class or factory function is marked as hardware. Nothing is built."""
        recipe = self._recipe
        if isinstance(recipe, EnvSpec):
            return is_hardware(_creator(recipe.entry_point or recipe.vector_entry_point))
        return is_hardware(recipe)

    @property
    def is_batched(self) -> bool:
        """Whether to use a batched version of its own, which has to leave resets to its caller."""
        if not isinstance(self._recipe, EnvSpec) or self.settings.isolate or self.step_limit:
            return False
        if self._recipe.additional_wrappers:  # They wrap single environments.
            return False
        metadata = None
        with suppress(InputError):  # The batched version may need a library that is not installed.
            metadata = getattr(_creator(self._recipe.vector_entry_point), "metadata", None)
        mode = metadata.get("autoreset_mode") if isinstance(metadata, dict) else None
        return mode in (gym.vector.AutoresetMode.DISABLED, gym.vector.AutoresetMode.DISABLED.value)

    @property
    def is_simulator(self) -> bool:
        """Whether the id names a whole `Simulator`, which decides for itself how many streams it has."""
        return getattr(self._recipe, "is_simulator", False)

    def make_simulator(self, instance: int, seed: int) -> Any:
        assert callable(self._recipe)
        with self._building():
            return self._recipe(self, instance, seed, **self.settings.kwargs)

    def make(self, instance: int = 0, **extra_kwargs: Any) -> gym.Env:
        os.environ[INSTANCE_VARIABLE] = str(instance)
        kwargs = self._copy_kwargs() | extra_kwargs
        with self._building():
            if isinstance(self._recipe, EnvSpec):
                unguarded = replace(self._recipe, order_enforce=False)  # We always reset first.
                if not unguarded.entry_point:
                    unguarded.entry_point = partial(UnbatchedEnv, _creator(unguarded.vector_entry_point))
                env = gym.make(unguarded, **{"disable_env_checker": True} | kwargs)
            else:
                env = self._recipe(**kwargs)
        if not isinstance(env, gym.Env):
            hint = f": {OLD_API_HINT}" if hasattr(env, "step") and not hasattr(env, "num_envs") else ""
            raise InputError(f"{self.name} gave a {type(env).__name__}, which is not a gymnasium.Env{hint}")
        env = self._remove_normalisers(env)
        return RepeatedEnv(env, self.settings.action_repeat) if self.settings.action_repeat > 1 else env

    def make_simulated(self, instance: int, checks_constructors: bool = True) -> gym.Env:
        """As `make`, but hardware is rejected. The check of constructors slows construction down."""
        with forbid_hardware_construction(self.name) if checks_constructors else nullcontext():
            env = self.make(instance)
        if is_hardware(env):
            self.close_env(env, has_reset=False)
            raise make_hardware_error(self.name)
        return env

    def make_batched(self, count: int, **extra_kwargs: Any) -> gym.vector.VectorEnv:
        assert isinstance(self._recipe, EnvSpec)
        kwargs = self._recipe.kwargs | self._copy_kwargs() | extra_kwargs
        kwargs.pop("max_episode_steps", None)  # It belongs to gym.make, and here can only mean no limit.
        with forbid_hardware_construction(self.name), self._building():
            envs = _creator(self._recipe.vector_entry_point)(num_envs=count, **kwargs)
        return self._remove_normalisers(envs)

    def spaces(self, observation_space: gym.Space, action_space: gym.Space, dt: Any = None) -> Spaces:
        """`dt` is the environment's seconds per step, if it has that attribute."""
        if self.settings.action_bounds:
            if not isinstance(action_space, gym.spaces.Box):
                raise InputError(f"env.action_bounds needs a Box, but {self.name} has {action_space}")
            low = np.maximum(action_space.low, self.settings.action_bounds[0])
            high = np.minimum(action_space.high, self.settings.action_bounds[1])
            action_space = gym.spaces.Box(low, high, dtype=action_space.dtype.type)
        try:
            spaces = Spaces.of(observation_space, action_space, self.settings.action_repeat)
            if self.settings.max_change and isinstance(dt, Real) and float(dt) > 0:
                spaces = spaces.with_control(None, float(dt) * self.settings.action_repeat)
            return self.settings.apply_control(spaces.with_encoding_of(self.stored_spaces))
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from error

    def failure(self, doing: str) -> InputError | RunError:
        """The exception being handled, as the environment's fault and with its own traceback."""
        error, message = sys.exc_info()[1], f"the environment {self.name} failed {doing}"
        if isinstance(error, ObservationError):
            return RunError(f"{message}: {error}")
        if is_old_api_error(error):
            return InputError(f"{message}: {OLD_API_HINT}\n{traceback.format_exc()}")
        return RunError(f"{message}:\n{traceback.format_exc()}")

    def close_env(self, env: Any, has_reset: bool) -> None:
        """A failure to close costs no result. Many environments cannot close before their first reset."""
        try:
            env.close()
        except (Exception, SystemExit):
            if has_reset:
                warnings.warn(str(self.failure("in close")), RuntimeWarning, stacklevel=2)

    def _copy_kwargs(self) -> dict[str, Any]:
        """An instance that modifies a list then changes neither the other instances nor the settings."""
        return copy.deepcopy(self.settings.kwargs)

    def _remove_normalisers(self, env: Any) -> Any:
        try:
            return remove_normalising_wrappers(env, self.name)
        except InputError:
            self.close_env(env, has_reset=False)
            raise

    @contextmanager
    def _building(self) -> Iterator[None]:
        try:
            yield
        except (InputError, RunError):
            raise
        except gym.error.Error as error:
            raise InputError(f"cannot build {self.name}: {error}") from error
        except (Exception, SystemExit) as error:
            lacks_argument = isinstance(error, TypeError) and "required" in str(error)
            if lacks_argument or (self.settings.kwargs and isinstance(error, TypeError | ValueError)):
                raise InputError(f"{self.name} refused env.kwargs {self.settings.kwargs}: {error}") from error
            raise self.failure("to start") from error


def _creator(entry_point: Any) -> Any:
    try:
        return load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
    except (ImportError, AttributeError, SystemExit, gym.error.Error) as error:
        raise InputError(f"cannot load the environment {entry_point}: {error}") from error


def _look_up(env_id: str) -> EnvSpec | Callable[..., gym.Env]:
    module_name, _, name = env_id.rpartition(":")
    if module_name:
        module = import_module(module_name)
        if callable(factory := getattr(module, name, None)):
            return factory
    registered = {known.lower(): spec for known, spec in gym.registry.items()}
    if spec := gym.registry.get(name) or registered.get(name.lower()):
        return spec
    close = difflib.get_close_matches(name.lower(), registered, n=1)
    hint = (
        f"did you mean {registered[close[0]].id}?" if close else "use an id, module:Id-v0 or module:factory"
    )
    raise InputError(f"unknown environment {env_id!r}: {hint}")

"""Every setting of a run."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, SerializeAsAny, model_validator

from distrl.acting.env_factory import EnvSettings
from distrl.agents.agent import AgentSettings, Schedule
from distrl.replay.shard import ReplaySettings
from distrl.runtime.robots.settings import RobotSettings
from distrl.runtime.runners.settings import RaySettings
from distrl.settings import Settings

_SCHEDULE_SHARE = 0.3  # Of the run, for a schedule with no length of its own.
_LEARNING_RATE_SCHEDULE = "learning_rate_factor"  # It lasts the whole run instead.
_ASSUMED_STEPS = 100_000  # For a run that stops by neither steps nor episodes.
_EVALUATIONS = 20
_CHUNKS_PER_SECOND = 400  # From all workers together: about a third of what the driver can take.
_ROBOT_EVALUATION_EPISODES = 5
_MAX_ENV_COUNT = 10_000_000

_Count = Annotated[int, Field(gt=0, le=10**18)]  # Counters are stored as 64-bit integers.


class CollectSettings(Settings):
    workers: NonNegativeInt = Field(default=1, le=10_000)
    envs: PositiveInt = Field(default=16, le=100_000)
    max_age_seconds: PositiveFloat = 0.25


class StopSettings(Settings):
    steps: _Count | None = None
    episodes: _Count | None = None
    seconds: PositiveFloat | None = None
    return_: float | None = Field(default=None, alias="return")


class EvalSettings(Settings):
    source: Literal["simulator", "robot", "none"] = "simulator"
    episodes: PositiveInt = Field(default=16, le=1_000_000)
    every_steps: _Count = _ASSUMED_STEPS // _EVALUATIONS
    max_episode_steps: PositiveInt | None = Field(default=None, le=10**9)
    envs: PositiveInt | None = Field(default=None, le=100_000)


class CheckpointSettings(Settings):
    every_seconds: PositiveFloat = 300.0
    keep: int = Field(default=2, ge=2)
    keep_policies: int = Field(default=20, ge=2)


class LogSettings(Settings):
    every_seconds: PositiveFloat = 2.0


class Config(Settings):
    format: Literal[1] = 1
    env: EnvSettings = Field(default_factory=EnvSettings)
    agent: SerializeAsAny[AgentSettings]
    runner: Literal["ray", "processes", "local"] = "ray"
    ray: RaySettings = Field(default_factory=RaySettings)
    collect: CollectSettings = Field(default_factory=CollectSettings)
    replay: ReplaySettings = Field(default_factory=ReplaySettings)
    robot: RobotSettings = Field(default_factory=RobotSettings)
    stop: StopSettings = Field(default_factory=StopSettings)
    eval: EvalSettings = Field(default_factory=EvalSettings)
    checkpoint: CheckpointSettings = Field(default_factory=CheckpointSettings)
    log: LogSettings = Field(default_factory=LogSettings)
    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: PositiveInt = Field(default=1, le=1024)
    max_restarts: NonNegativeInt = 3
    seed: NonNegativeInt = 0

    def completed(self) -> "Config":
        """With the defaults that depend on other settings made absolute, so that they outlast a resume."""
        schedules = {
            name: value.model_copy(update=self._get_schedule_length(name))
            for name, value in self.agent
            if isinstance(value, Schedule) and not (value.steps or value.episodes)
        }
        workers = self.collect.workers if self.env.id or not self.robot.listen else 0
        collect = {"envs": 1} if self.env.isolate else {}
        max_age = _get_default_max_age_seconds(workers)
        source = (
            self.eval.source if "source" in self.eval.model_fields_set else self._get_default_eval_source()
        )
        changes = {
            "agent": self.agent.model_copy(update=schedules),
            "collect": _with_defaults(self.collect, workers=workers, max_age_seconds=max_age, **collect),
            "eval": _with_defaults(
                self.eval,
                source=source,
                episodes=_get_default_eval_episodes(source),
                every_steps=max(1, (self.stop.steps or _ASSUMED_STEPS) // _EVALUATIONS),
            ),
        }
        return self.model_copy(update=changes)

    def list_derived_keys(self) -> list[str]:
        """Return the keys of a completed config that hold a default which a resume should recompute."""
        is_default = {
            "collect.max_age_seconds": self.collect.max_age_seconds
            == _get_default_max_age_seconds(self.collect.workers),
            "eval.source": self.eval.source == self._get_default_eval_source(),
            "eval.episodes": self.eval.episodes == _get_default_eval_episodes(self.eval.source),
        }
        # Otherwise the steps up to a later stop would have a learning rate of zero.
        if factor := self._get_vanishing_factor():
            for unit, count in self._get_run_length().items():
                is_default[f"agent.{_LEARNING_RATE_SCHEDULE}.{unit}"] = getattr(factor, unit) == count
        return [key for key in is_default if is_default[key]]

    def _get_default_eval_source(self) -> str:
        return "robot" if self.robot.listen else "simulator"

    def _get_run_length(self) -> dict[str, int]:
        if self.stop.steps:
            return {"steps": self.stop.steps}
        return {"episodes": self.stop.episodes} if self.stop.episodes else {}

    def _get_schedule_length(self, name: str) -> dict[str, int]:
        fraction = 1 if name == _LEARNING_RATE_SCHEDULE else _SCHEDULE_SHARE
        run_length = self._get_run_length() or {"steps": _ASSUMED_STEPS}
        return {unit: max(1, round(fraction * count)) for unit, count in run_length.items()}

    def _get_vanishing_factor(self) -> Schedule | None:
        """Return the learning rate's schedule if it ends at zero."""
        factor = getattr(self.agent, _LEARNING_RATE_SCHEDULE, None)
        return factor if isinstance(factor, Schedule) and not (factor.end or factor.floor) else None

    @model_validator(mode="after")
    def _check_together(self) -> "Config":
        whole = self.completed()
        if not whole.collect.workers and not self.robot.listen:
            raise ValueError("collect.workers=0 leaves nothing to learn from: set robot.listen too")
        if self.stop.return_ is not None and whole.eval.source == "none":
            raise ValueError("stop.return needs an evaluation: set eval.source to simulator or robot")
        if whole.eval.source == "robot" and not self.robot.listen:
            raise ValueError("eval.source=robot needs robot.listen")
        if self.agent.teacher and not whole.collect.workers:
            raise ValueError(
                "agent.teacher acts only in simulators: set collect.workers, or use agent.start_from"
            )
        if self.ray.address and self.runner != "ray":
            raise ValueError("ray.address needs runner=ray")
        factor = self._get_vanishing_factor()
        if factor and not (factor.steps or factor.episodes or self._get_run_length()):
            raise ValueError(
                "agent.learning_rate_factor falls to 0, and the run's length is unknown: "
                "set its steps or an end above 0, or set stop.steps"
            )
        if (env_count := whole.collect.workers * whole.collect.envs) > _MAX_ENV_COUNT:
            raise ValueError(
                f"collect.workers × collect.envs ({env_count:,}) must be at most {_MAX_ENV_COUNT:,}"
            )
        return self


def _get_default_max_age_seconds(worker_count: int) -> float:
    return max(CollectSettings().max_age_seconds, worker_count / _CHUNKS_PER_SECOND)


def _get_default_eval_episodes(source: str) -> int:
    return _ROBOT_EVALUATION_EPISODES if source == "robot" else EvalSettings().episodes


def _with_defaults(settings: Settings, **defaults: Any) -> Settings:
    unset = {name: value for name, value in defaults.items() if name not in settings.model_fields_set}
    return settings.model_copy(update=unset)

"""Checks a config against its environment, before anything is started or written."""

from contextlib import closing
from dataclasses import dataclass, replace

import cloudpickle

from distrl.acting import features
from distrl.acting.arena import Arena
from distrl.acting.collector import CollectorPlan
from distrl.acting.env_factory import EnvFactory
from distrl.acting.teacher import load_compatible, load_teacher
from distrl.core.demand import Windows
from distrl.core.errors import InputError
from distrl.core.snapshot import Model, Snapshot
from distrl.core.spaces import Spaces
from distrl.replay.shard import check_replay
from distrl.runtime.config.schema import Config
from distrl.runtime.runners.local import has_gpu


@dataclass(frozen=True)
class Plan:
    spaces: Spaces
    factory: EnvFactory | None  # None if nothing is simulated.
    collector: CollectorPlan | None
    start_from: Model | None


def inherit_control(config: Config) -> Config:
    """For a new run: `env.max_change` and `env.hz` default to those of the `agent.start_from` policy."""
    if not config.agent.start_from:
        return config
    actions, env = Snapshot.load(config.agent.start_from).spaces.actions, config.env
    hz = env.hz or (actions.period_seconds and 1 / actions.period_seconds)
    return config.model_copy(
        update={"env": replace(env, max_change=env.max_change or actions.max_change, hz=hz)}
    )


def probe(config: Config, stored_spaces: Spaces | None = None) -> tuple[EnvFactory, Spaces] | None:
    """None if the run simulates nothing, and so has to learn the spaces from a robot.
    `stored_spaces` are those of the checkpoint that the run resumes from."""
    config.ray.check_reachable()
    if config.device == "cuda" and config.agent.uses_torch and not config.ray.address and not has_gpu():
        raise InputError("device=cuda, but there is no GPU that torch can use")
    if not config.collect.workers and config.eval.source != "simulator":
        return None
    factory = EnvFactory.create_in_scope(config.env)
    factory.stored_spaces = stored_spaces
    if config.runner != "local" or config.env.isolate:
        _check_travels(factory)
    with closing(Arena(factory, 1)) as arena:
        factory.has_own_process = config.runner != "local"
        return factory, arena.spaces


def make_plan(config: Config, factory: EnvFactory | None, spaces: Spaces, resuming: bool) -> Plan:
    agent = config.agent
    agent.check(config.env.apply_control(spaces))
    if not resuming:  # Earlier releases accepted these, and their runs must still resume.
        _reject_ignored_settings(config, spaces)
    if isinstance(demand := agent.demand(), Windows):
        streams = config.collect.envs * config.collect.workers
        check_replay(config.replay, spaces, demand, streams, shards_here=not config.ray.address)
        if config.robot.enabled and config.robot.capacity < demand.batch_size:
            raise InputError(f"robot.capacity should be at least the batch size, {demand.batch_size}")
    teacher = load_teacher(agent.teacher.policy, spaces) if agent.teacher else None
    collector = CollectorPlan(factory, config.collect.envs, config.seed, teacher=teacher) if factory else None
    start_from = (
        _starting_model(config, agent.start_from, spaces) if agent.start_from and not resuming else None
    )
    return Plan(spaces, factory, collector, start_from)


def _reject_ignored_settings(config: Config, spaces: Spaces) -> None:
    agent, replay = config.agent, config.replay
    keys = [*agent.find_ignored_settings(), *agent.find_inapplicable_settings(spaces)]
    if not isinstance(agent.demand(), Windows):
        keys += [f"replay.{name}" for name in replay.model_dump(exclude_defaults=True)]
    elif replay.mirror is True and replay.prioritised:
        raise InputError("replay.mirror=true samples uniformly, so it excludes replay.prioritised=true")
    elif replay.mirror is True and not agent.accepts_tensors:
        keys.append("replay.mirror")
    if keys:
        raise InputError(
            f"{', '.join(keys)} would have no effect on {agent.name} with these settings and spaces: "
            "remove each, or set it to its default"
        )


def _check_travels(factory: EnvFactory) -> None:
    try:
        cloudpickle.dumps(factory)
    except Exception as error:
        raise InputError(
            f"{factory.name} cannot be sent to another process ({error}): define it in a module of its own"
        ) from error


def _starting_model(config: Config, path: str, spaces: Spaces) -> Model:
    theirs, ours = load_compatible(path, spaces).model, config.agent.build(spaces, 0, "cpu").model()
    their_shapes, our_shapes = ({name: w.shape for name, w in m.weights.items()} for m in (theirs, ours))
    differences = [
        f"its {name} is {their_shapes.get(name, 'missing')}, and here it is {our_shapes.get(name, 'missing')}"
        for name in our_shapes | their_shapes
        if their_shapes.get(name) != our_shapes.get(name)
    ]
    if theirs.head != ours.head:
        differences.append(f"its output is {theirs.head}, not {ours.head}")
    if [layer.op for layer in theirs.layers] != [layer.op for layer in ours.layers]:
        differences.append(f"its layers are {', '.join(layer.op for layer in theirs.layers)}")
    differences += [
        f"its features are {their.options}, not {our.options}"
        for their, our in zip(theirs.layers, ours.layers, strict=False)
        if our.op in features.OPS and their.options != our.options
    ]
    if differences:
        raise InputError(
            f"agent.start_from: the policy {path} has another network: {differences[0]}. "
            "Match its settings, or use it as agent.teacher.policy"
        )
    return theirs

"""The algorithm's defaults in a run that learns from robots alone, whose steps are slow and costly."""

from pydantic import BaseModel

from distrl.runtime.config.yaml_text import Entry

_AGENT_DEFAULTS = {"replay_ratio": 256, "warmup_steps": 400}


def get_robot_defaults(entries: dict[str, Entry], agent_class: type[BaseModel]) -> dict[str, int]:
    """The fields of `agent_class` that have another default, if `entries` describe such a run."""
    listen, env_id, worker_count = (
        entries.get(key, Entry(None)).value for key in ("robot.listen", "env.id", "collect.workers")
    )
    if not listen or (env_id and worker_count not in (0, "0")):
        return {}
    return {name: value for name, value in _AGENT_DEFAULTS.items() if name in agent_class.model_fields}

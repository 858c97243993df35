"""One config as a job for distrl and for each peer, so that all do the same work."""

from peer_runs import run_peer

from distrl.runtime.config.schema import Config
from distrl.runtime.replay_feed import INITIAL_UPDATES_PER_CALL

# In the order in which they usually finish.
PEERS = {
    "SBX": ("baselines.py", {"library": "sbx"}),
    "SB3": ("baselines.py", {"library": "stable_baselines3"}),
    "TorchRL": ("torch_rl.py", {}),
    "RLlib": ("ray_rllib.py", {}),
}


def peers_for(config: Config) -> list[str]:
    """RLlib has neither DDPG nor TD3."""
    return [name for name in PEERS if name != "RLlib" or config.agent.name in ("sac", "dqn", "ppo")]


def train_peer(
    name: str, config: Config, threads: int, max_seconds: float, **changes: object
) -> dict[str, float]:
    """To the config's `stop.return`, or without one, to measure its rates."""
    script, options = PEERS[name]
    job = {
        "task": "train",
        "env": config.env.id,
        "env_kwargs": config.env.kwargs,
        "envs": config.collect.envs,
        "capacity": config.replay.capacity,
        "target": config.stop.return_,
        "episodes": config.eval.episodes,
        "every_steps": config.eval.every_steps,
    }
    if not changes.get("published"):
        job["agent"] = config.agent.model_dump(mode="json")
        job["agent"]["batches_per_call"] = job["agent"].get("batches_per_call") or INITIAL_UPDATES_PER_CALL
    return run_peer(script, **options, **job | changes, threads=threads, max_seconds=max_seconds)

"""Unity ML-Agents scenes as environments: `env.id=distrl.envs.unity:Scene`."""

from distrl.envs.unity.scene import Scene

__all__ = ["Scene"]

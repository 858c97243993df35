"""Stable-Baselines3's DQN on the example's Atari game, with its leanest replay."""

import json
import sys
import time
from pathlib import Path

import torch
from stable_baselines3 import DQN
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

sys.path.insert(0, str(Path(__file__).parents[2]))
from gymnasium.wrappers import ReshapeObservation

from examples.atari import game

job = json.loads(sys.argv[1])
torch.set_num_threads(job["threads"])
envs = DummyVecEnv([lambda: ReshapeObservation(game(), (84, 84, 1))] * job["envs"])
model = DQN(
    "CnnPolicy",
    VecFrameStack(envs, 4),
    buffer_size=job["steps"],
    learning_starts=job["warmup_steps"],
    batch_size=32,
    train_freq=1,
    gradient_steps=job["envs"] // 4,
    optimize_memory_usage=True,
    replay_buffer_kwargs={"handle_timeout_termination": False},
    device="cpu",
)
started = time.perf_counter()
model.learn(job["steps"])
seconds = time.perf_counter() - started
held = sum(
    getattr(model.replay_buffer, name).nbytes for name in ("observations", "actions", "rewards", "dones")
)
print(json.dumps({"steps": job["steps"], "seconds": seconds, "bytes_per_step": held / job["steps"]}))

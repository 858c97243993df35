"""TorchRL: its collector, replay buffer and loss modules, around one batched environment."""

import json

import numpy as np
import torch
from copies import make_copies
from jobs import cycle, read_job, scheduled
from referee import make_referee
from scaling import ObservationScale, RewardScale
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch_rl_learners import LEARNERS
from torchrl.collectors import Collector
from torchrl.data import Bounded, Categorical, Composite, LazyTensorStorage, ReplayBuffer, Unbounded
from torchrl.envs import EnvBase
from torchrl.envs.transforms import MultiStepTransform

REWARD, NEXT_OBSERVATION = ("next", "reward"), ("next", "observation")


class CopiesEnv(EnvBase):
    def __init__(self, job):
        count = job["envs"]
        super().__init__(batch_size=[count])
        self.copies = copies = make_copies(job, count)
        self._observations = copies.reset(job["seed"])
        self.observation_spec = Composite(observation=Unbounded(self._observations.shape), shape=[count])
        self.reward_spec = Unbounded((count, 1))
        self.done_spec = Categorical(2, (count, 1), dtype=torch.bool)
        if copies.discrete:
            self.action_spec = Categorical(int(copies.action_space.n), (count,))
        else:
            self.action_spec = Bounded(-1, 1, (count, *copies.action_space.shape))

    def _reset(self, tensordict):
        observations = self._observations.copy()
        if tensordict is not None and "_reset" in tensordict:
            numbers = np.flatnonzero(tensordict["_reset"].numpy())
            observations[numbers] = self.copies.restart(numbers)
        return TensorDict({"observation": torch.from_numpy(observations)}, self.batch_size)

    def _step(self, tensordict):
        self._observations, rewards, terminated, truncated = self.copies.step(tensordict["action"].numpy())
        columns = {"reward": rewards, "terminated": terminated, "done": terminated | truncated}
        columns = {name: column[:, None] for name, column in columns.items()}
        columns["observation"] = self._observations
        return TensorDict({name: torch.from_numpy(c) for name, c in columns.items()}, self.batch_size)

    def _set_seed(self, seed):
        """The job's seed was used at the start."""


class Scales:
    """Steps are kept raw, and scaled when used. TorchRL's VecNorm would leave old scales in replay."""

    def __init__(self, agent):
        self.observations = ObservationScale(agent)
        self._rewards = RewardScale(agent, agent.get("n_step", 1))

    def note_rewards(self, steps):
        self._rewards.note(float(steps[REWARD].square().sum()), steps.numel())

    def note_observations(self, steps):
        self.observations.note(steps["observation"].flatten(0, -2).numpy())

    def scaled(self, steps):
        steps = steps.copy()
        for key in ("observation", NEXT_OBSERVATION):
            steps[key] = torch.from_numpy(self.observations(steps[key].numpy()))
        return steps.set(REWARD, steps[REWARD] * self._rewards.factor)


def rollout_batches(job, learner, scales):
    agent = job["agent"]

    def batches(rollout, steps):
        scales.note_rewards(rollout)
        scaled = learner.with_advantages(scales.scaled(rollout)).reshape(-1)
        scales.note_observations(rollout)  # Only now, as the rollout was drawn under the old scale.
        for _ in range(agent["epochs"]):
            yield from scaled[torch.randperm(len(scaled))].split(agent["batch_size"])

    return batches


def replay_batches(job, learner, scales):
    agent, updates = job["agent"], cycle(job)[1]
    replay = ReplayBuffer(storage=LazyTensorStorage(job["capacity"]))
    multi_step = MultiStepTransform(agent["n_step"], agent["discount"])

    def with_returns(rollout):
        if agent["n_step"] == 1:
            return rollout
        # The transform leaves the flags of a return's first step, but bootstrapping depends on its last.
        rollout = multi_step.inv(rollout.set(("next", "last_terminated"), rollout["next", "terminated"]))
        if rollout is None:
            return None
        terminated = rollout.pop(("next", "last_terminated"))
        rollout["next"].update({"terminated": terminated, "done": terminated})
        return rollout.exclude("gamma", "nonterminal", ("next", "original_reward"))

    def batches(rollout, steps):
        scales.note_observations(rollout)
        if (rollout := with_returns(rollout.select("observation", "action", "next"))) is not None:
            scales.note_rewards(rollout)
            replay.extend(rollout.reshape(-1))
        if steps < agent["warmup_steps"] or not len(replay):
            return ()
        # One draw for all the updates is quicker than one for each.
        return scales.scaled(replay.sample(updates * agent["batch_size"])).split(agent["batch_size"])

    return batches


def train(job):
    agent = job["agent"]
    torch.manual_seed(job["seed"])
    env, scales = CopiesEnv(job), Scales(agent)
    learner = LEARNERS[agent["name"]](job, env.copies)
    batches = (rollout_batches if agent["name"] == "ppo" else replay_batches)(job, learner, scales)

    def explore(observations):
        return learner.explore(torch.from_numpy(scales.observations(observations.numpy())))

    @torch.no_grad()
    def act(observations):
        return learner.greedy(torch.from_numpy(scales.observations(observations))).numpy()

    collector = Collector(
        env,
        TensorDictModule(explore, ["observation"], list(learner.decision_keys)),
        frames_per_batch=cycle(job)[0] * job["envs"],
        init_random_frames=agent.get("warmup_steps"),
        track_traj_ids=False,
    )
    referee, steps, updates = make_referee(job, act), 0, 0
    referee.start()
    for rollout in collector:
        steps += rollout.numel()
        learner.follow_schedules(steps, scheduled(agent["learning_rate_factor"], steps))
        for batch in batches(rollout, steps):
            updates += 1
            learner.update(batch, updates)
        if referee.finished(steps, updates):
            break
    return referee.figures


if __name__ == "__main__":
    print(json.dumps(train(read_job())))

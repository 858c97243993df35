"""Sampling from RLlib's episode replay.

Its own miscounts n-step returns near an episode's end: batches come out too large, and with long returns and
short episodes they never fill.
"""

from ray.rllib.env.single_agent_episode import SingleAgentEpisode


def sample(replay, num_items, *, n_step, gamma, **_):
    batch = []
    for index in replay.rng.integers(len(replay._indices), size=num_items):
        number, start = replay._indices[index]
        episode = replay.episodes[number - replay._num_episodes_evicted]
        end = min(start + n_step, len(episode))
        rewards = episode.get_rewards(slice(start, end))
        step = SingleAgentEpisode(
            str(len(batch)),
            observations=[episode.get_observations(start), episode.get_observations(end)],
            actions=[episode.get_actions(start)],
            rewards=[sum(reward * gamma**delay for delay, reward in enumerate(rewards))],
            terminated=episode.is_terminated and end == len(episode),
            extra_model_outputs={"n_step": [end - start], "weights": [1.0]},
            len_lookback_buffer=0,
        )
        batch.append(step)
    return batch

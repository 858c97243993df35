"""Finds the settings that an unknown key was probably meant to be."""

import difflib
import re

# The endings of our keys, and their names in Stable-Baselines3, CleanRL, RLlib and rsl_rl.
_SYNONYMS = {
    "discount": "gamma discount_factor",
    "learning_rate": "lr step_size",
    "policy_learning_rate": "actor_lr policy_lr actor_learning_rate",
    "actor_learning_rate": "actor_lr policy_lr policy_learning_rate",
    "critic_learning_rate": "critic_lr q_lr",
    "temperature_learning_rate": "alpha_lr",
    "learning_rate_factor.end": "anneal_lr lr_schedule",
    "target_rate": "tau polyak",
    "target_period": "target_update_interval target_network_frequency target_network_update_freq",
    "warmup_steps": "learning_starts",
    "replay_ratio": "gradient_steps train_freq train_frequency training_intensity utd utd_ratio",
    "batch_size": "minibatch_size train_batch_size num_minibatches num_mini_batches",
    "rollout_steps": "n_steps num_steps num_steps_per_env rollout_fragment_length",
    "n_step": "n_steps nstep",
    "epochs": "n_epochs num_epochs update_epochs num_learning_epochs num_sgd_iter",
    "gae_lambda": "lambda lam",
    "trace_decay": "lambda",
    "clip": "clip_range clip_coef clip_param",
    "entropy_bonus": "ent_coef entropy_coef entropy_coeff",
    "initial_temperature": "ent_coef alpha initial_alpha",
    "value_weight": "vf_coef vf_loss_coeff value_loss_coef",
    "initial_std": "log_std_init init_noise_std",
    "max_gradient_norm": "max_grad_norm grad_clip",
    "critics": "n_critics",
    "policy_delay": "policy_frequency",
    "target_noise": "target_policy_noise policy_noise",
    "target_noise_limit": "target_noise_clip noise_clip",
    "exploration.start": "epsilon start_e exploration_initial_eps exploration_noise action_noise",
    "exploration.end": "end_e exploration_final_eps",
    "exploration.steps": "exploration_fraction",
    "network.hidden": "net_arch hidden_sizes hidden_dims fcnet_hiddens layers",
    "network.activation": "activation_fn",
    "network.frames": "frame_stack n_stack",
    "replay.capacity": "buffer_size replay_buffer_size",
    "stop.steps": "total_timesteps n_timesteps timesteps total_steps max_steps",
    "collect.envs": "n_envs num_envs",
    "collect.workers": "n_workers num_workers num_env_runners",
    "eval.every_steps": "eval_freq evaluation_interval",
    "eval.episodes": "n_eval_episodes",
    "env.action_repeat": "frame_skip",
    "env.id": "env_id env_name",
    "env.kwargs": "env_kwargs env_config",
}
_AMERICAN_SPELLING = re.compile(r"iz(?=e[dr]|e_|ation)")
_MIN_SIMILARITY = 0.8


def suggest_keys(key: str, known_keys: list[str]) -> list[str]:
    """Empty if nothing is close, because a wrong suggestion is accepted and changes another setting."""
    name = _AMERICAN_SPELLING.sub("is", key.replace("-", "_")).rpartition(".")[2]
    endings = [ending for ending, synonyms in _SYNONYMS.items() if name in synonyms.split()]
    matches = [known for known in known_keys for ending in endings if f".{known}".endswith(f".{ending}")]
    if not matches and "learning_rate" in (name, *endings):  # Some algorithms have one for each network.
        matches = [known for known in known_keys if known.endswith("learning_rate")]
    if matches or endings:
        return matches
    # Only the last segments are compared, since a shared group makes any two keys look similar.
    close_keys = [known for known in known_keys if _is_misspelling(name, known.rpartition(".")[2])]
    return difflib.get_close_matches(key, close_keys, n=1, cutoff=0)


def _is_misspelling(name: str, known_name: str) -> bool:
    is_transposition = sorted(name) == sorted(known_name)
    return is_transposition or difflib.SequenceMatcher(None, name, known_name).ratio() >= _MIN_SIMILARITY

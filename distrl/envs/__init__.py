"""The built-in tasks. Importing this package registers them with Gymnasium and loads none of them."""

import gymnasium

_MODULES = {
    "Coin": "distrl.envs.coin.task",
    "Dribbling": "distrl.envs.soccer.dribbling",
    "Kick": "distrl.envs.soccer.kick",
    "Navigation": "distrl.envs.soccer.navigation",
}

for _task, _module in _MODULES.items():
    gymnasium.register(
        f"distrl/{_task}-v0",
        entry_point=f"{_module}:{_task}Env",
        vector_entry_point=f"{_module}:{_task}Batch",
    )

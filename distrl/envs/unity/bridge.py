"""Serves a Unity scene to distrl from the interpreter that has mlagents-envs.

That package needs an old protobuf, and so cannot share a process with TensorBoard. This script imports
nothing of distrl. Each message is an .npz archive, which all versions of NumPy read alike.
"""

import contextlib
import io
import json
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from types import SimpleNamespace
from typing import Any

import numpy as np

# For each behaviour, whether each of its sensors is a camera.
_camera_flags: dict[str, list[bool]] = {}


def pack(**arrays: Any) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def unpack(message: bytes) -> dict[str, np.ndarray]:
    return dict(np.load(io.BytesIO(message)))


def _is_camera(sensor: Any) -> bool:
    """Whether its values are 8-bit pixels. An uncompressed grid sensor may hold any float."""
    has_camera_name = any(word in sensor.name.lower() for word in ("camera", "rendertexture"))
    return len(sensor.shape) == 3 and (bool(sensor.compression_type) or has_camera_name)


def _convert_to_pixels(sensor: np.ndarray) -> np.ndarray:
    if not (sensor.min(initial=0) >= 0 and sensor.max(initial=0) <= 1):
        raise ValueError("a sensor that is named as a camera has values outside 0 to 1: rename it")
    return np.rint(sensor * 255).astype(np.uint8)


def _launch(options: dict[str, Any]) -> Any:
    import grpc
    from mlagents_envs import env_utils
    from mlagents_envs import rpc_communicator as rpc
    from mlagents_envs.environment import UnityEnvironment
    from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel

    class LoopbackCommunicator(rpc.RpcCommunicator):
        """The package's own server takes anyone's connection, on every interface."""

        def create_server(self) -> None:
            self.check_port(self.port)
            self.server = grpc.server(ThreadPoolExecutor(max_workers=10))
            self.unity_to_external = rpc.UnityToExternalServicerImplementation()
            rpc.add_UnityToExternalProtoServicer_to_server(self.unity_to_external, self.server)
            self.server.add_insecure_port(f"localhost:{self.port}")
            self.server.start()
            self.is_open = True

    class LoopbackEnvironment(UnityEnvironment):
        _get_communicator = LoopbackCommunicator

        def _update_behavior_specs(self, output: Any) -> None:
            super()._update_behavior_specs(output)
            for name, agents in output.rl_output.agentInfos.items():
                if agents.value and name not in _camera_flags:
                    _camera_flags[name] = [_is_camera(sensor) for sensor in agents.value[0].observations]

    def launch_in_process_group(command: list[str], **options: Any) -> subprocess.Popen:
        """distrl kills this script's process group, which must therefore include the player."""
        options["start_new_session"] = False
        return subprocess.Popen(command, **options)

    env_utils.subprocess = SimpleNamespace(Popen=launch_in_process_group, DEVNULL=subprocess.DEVNULL)
    engine = EngineConfigurationChannel()
    engine.set_configuration_parameters(time_scale=options.pop("time_scale"))
    return LoopbackEnvironment(side_channels=[engine], **options)


def _news(unity: Any, behaviour: str) -> bytes:
    """Steps the scene until an agent of the behaviour wants a decision or has ended its episode."""
    while not any(map(len, unity.get_steps(behaviour))):
        unity.step()
    deciding, ended = unity.get_steps(behaviour)
    arrays = {"interrupted": ended.interrupted}
    for name, steps in (("deciding", deciding), ("ended", ended)):
        arrays.update({f"{name}.agents": steps.agent_id, f"{name}.reward": steps.reward + steps.group_reward})
        for number, sensor in enumerate(steps.obs):
            is_camera = _camera_flags[behaviour][number]
            arrays[f"{name}.sensor{number}"] = _convert_to_pixels(sensor) if is_camera else sensor
    return pack(**arrays)


def _act(unity: Any, behaviour: str, actions: np.ndarray) -> None:
    from mlagents_envs.base_env import ActionTuple

    if not unity.behavior_specs[behaviour].action_spec.discrete_size:
        unity.set_actions(behaviour, ActionTuple(continuous=actions))
        return
    # True marks a forbidden choice. The first allowed one is taken in its place.
    for branch, forbidden in enumerate(unity.get_steps(behaviour)[0].action_mask or []):
        chosen = actions[:, branch]
        actions[:, branch] = np.where(
            forbidden[np.arange(len(chosen)), chosen], forbidden.argmin(axis=1), chosen
        )
    unity.set_actions(behaviour, ActionTuple(discrete=actions))


def _serve(connection: Connection) -> None:
    options = json.loads(connection.recv_bytes())
    with contextlib.closing(_launch(options)) as unity:
        unity.reset()
        described = {
            name: {
                "sensors": [list(sensor.shape) for sensor in spec.observation_specs],
                "cameras": _camera_flags[name],
                "continuous": spec.action_spec.continuous_size,
                "branches": list(spec.action_spec.discrete_branches),
                "agents": len(unity.get_steps(name)[0]),
            }
            for name, spec in unity.behavior_specs.items()
        }
        connection.send_bytes(pack(behaviours=json.dumps(described)))
        while True:
            request = unpack(connection.recv_bytes())
            behaviour = str(request["behaviour"])
            if "actions" in request:
                _act(unity, behaviour, request["actions"])
                unity.step()
            else:
                unity.reset()
            connection.send_bytes(_news(unity, behaviour))


if __name__ == "__main__":
    with Connection(int(sys.argv[1])) as link:
        try:
            _serve(link)
        except (EOFError, ConnectionError):
            pass
        except Exception:
            link.send_bytes(pack(error=traceback.format_exc()))

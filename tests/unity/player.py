"""A stand-in for a built Unity player: it speaks ML-Agents' gRPC protocol to the real mlagents-envs.

Three agents decide every 1, 2 and 3 ticks. Each observes (agent, step, target), and is rewarded for acting at
the target. An episode lasts four steps, is interrupted for agent 1, and is followed by a new agent id.
"""

import io
import itertools
import os
import random
import sys
import time

import grpc
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto
from mlagents_envs.communicator_objects.unity_to_external_pb2_grpc import UnityToExternalProtoStub
from PIL import Image

BEHAVIOUR = "Aim?team=0"
DISCRETE = bool(os.environ.get("PLAYER_DISCRETE"))
MODE = os.environ.get("PLAYER_MODE")  # "sensors" adds a group reward and 3-D sensors; "hang" stops answering.
IDS = itertools.count()


class Agent:
    def __init__(self, number):
        self.number = number
        self.begin()

    def begin(self):
        self.id, self.step, self.reward, self.target = next(IDS), 0, 0.0, random.uniform(-0.8, 0.8)

    def describe(self, infos):
        ended = self.step == 4
        info = infos.add(
            id=self.id, reward=self.reward, done=ended, max_step_reached=ended and self.number == 1
        )
        info.observations.add(shape=[3]).float_data.data.extend([self.number, self.step, self.target])
        if MODE == "sensors":
            info.group_id, info.group_reward = 1, 10.0
            info.observations.add(shape=[1, 1, 2], name="GridSensor").float_data.data.extend([-0.5, 1.5])
            info.observations.add(shape=[1, 1, 2], name="CameraSensor").float_data.data.extend([0.2, 1.0])
            png = io.BytesIO()
            Image.new("RGB", (1, 1), (1, 2, 3)).save(png, "PNG")
            info.observations.add(shape=[3, 1, 1], compression_type=1, compressed_data=png.getvalue())
        if DISCRETE:
            info.action_mask.extend([False, False, True])

    def act(self, action):
        if MODE == "hang":
            time.sleep(30)
        self.step += 1
        if DISCRETE:
            self.reward = float(action.discrete_actions[0])
        else:
            self.reward = -abs(action.continuous_actions[0] - self.target)
        self.target = random.uniform(-0.8, 0.8)


def message():
    result = UnityMessageProto()
    result.header.status = 200
    return result


def play(python):
    hello = message()
    hello.unity_output.rl_initialization_output.communication_version = "1.5.0"
    hello.unity_output.rl_initialization_output.capabilities.baseRLCapabilities = True
    random.seed(python.Exchange(hello, wait_for_ready=True).unity_input.rl_initialization_input.seed)
    reply, deciding = python.Exchange(message()), []
    while reply.header.status == 200:
        given, news = reply.unity_input.rl_input, message()
        infos = news.unity_output.rl_output.agentInfos[BEHAVIOUR].value
        if given.command == 1:
            agents, tick = [Agent(number) for number in range(3)], 0
            spec = news.unity_output.rl_initialization_output.brain_parameters.add(
                brain_name=BEHAVIOUR
            ).action_spec
            if DISCRETE:
                spec.num_discrete_actions = 1
                spec.discrete_branch_sizes.append(3)
            else:
                spec.num_continuous_actions = 1
        else:
            tick += 1
            for agent, action in zip(deciding, given.agent_actions[BEHAVIOUR].value, strict=True):
                agent.act(action)
        deciding = [agent for agent in agents if tick % (agent.number + 1) == 0]
        for agent in deciding:
            agent.describe(infos)
            if agent.step == 4:
                agent.begin()
                agent.describe(infos)
        reply = python.Exchange(news)


if __name__ == "__main__":
    port = sys.argv[sys.argv.index("--mlagents-port") + 1]
    play(
        UnityToExternalProtoStub(grpc.insecure_channel(f"localhost:{port}", [("grpc.enable_http_proxy", 0)]))
    )

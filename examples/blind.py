"""An encoder of one's own. This one has memory but ignores the camera, as a baseline for navigation.

distrl train navigation-recurrent agent.network.encoder=examples.blind:encoder
"""

from distrl.core import network
from distrl.core.spaces import Observations


def encoder(observations: Observations) -> list[network.Layer]:
    layers = network.mlp("encoder", "vector", [64], normalised=True)
    return [*layers, network.lstm("memory", layers[-1].name, 64)]

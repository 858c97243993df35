"""distrl's critic for RLlib's SAC, whose own is far larger: two encoders and a network to fuse them."""

import torch
from jobs import critic_hidden
from ray.rllib.algorithms.sac.sac_catalog import SACCatalog
from ray.rllib.core.models.configs import MLPEncoderConfig
from ray.rllib.core.models.torch.encoder import TorchMLPEncoder


class JointEncoder(TorchMLPEncoder):
    def _forward(self, inputs, **options):
        return super()._forward({"obs": torch.cat([inputs["obs"], inputs["actions"]], dim=-1)}, **options)


def catalog_for(agent):
    network, (*hidden, last) = agent["network"], critic_hidden(agent)

    class Catalog(SACCatalog):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            self.qf_head_config.input_dims = [last]

        def build_qf_encoder(self, framework):
            config = MLPEncoderConfig(
                input_dims=[self.observation_space.shape[0] + self.action_space.shape[0]],
                hidden_layer_dims=hidden,
                hidden_layer_activation=network["activation"],
                hidden_layer_use_layernorm=network["critic_layer_norm"],
                output_layer_dim=last,
                output_layer_activation=network["activation"],
                output_layer_use_layernorm=network["critic_layer_norm"],
            )
            return JointEncoder(config)

    return Catalog

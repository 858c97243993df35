"""Target networks, which follow their online networks by Polyak averaging."""

from collections import defaultdict

import torch
from torch import Tensor, nn

from distrl.agents.deep.flat_layout import can_flatten, flatten_tensors
from distrl.capture.recording import get_storage_address, view_storage


class PolyakUpdater:
    """Construct it after the optimisers, which decide the online parameters' layout."""

    def __init__(self, networks: list[tuple[nn.Module, nn.Module]]) -> None:
        """`networks` are pairs of a target network and its online network."""
        by_storage: defaultdict[int, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        for target, online in networks:
            for pair in zip(target.parameters(), online.parameters(), strict=True):
                by_storage[get_storage_address(pair[1])].append(pair)
        self._groups: list[tuple[list[Tensor], list[Tensor]]] = []
        for pairs in by_storage.values():
            pairs.sort(key=lambda pair: int(pair[1].storage_offset()))
            targets, sources = [target for target, _ in pairs], [source for _, source in pairs]
            buffer = view_storage(sources[0])
            if can_flatten(targets) and sum(source.numel() for source in sources) == buffer.numel():
                targets, sources = [flatten_tensors(targets)], [buffer]
            self._groups.append((targets, sources))

    @torch.no_grad()
    def update_targets(self, rate: float) -> None:
        """Move each target parameter this fraction of the way to its online parameter."""
        for targets, sources in self._groups:
            torch._foreach_lerp_(targets, sources, rate)

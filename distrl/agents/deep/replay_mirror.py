"""A copy of the shards' rows on the learner's device, which samples batches without the host."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from distrl.capture.cuda.transfer import upload_array
from distrl.capture.recording import Tensors
from distrl.core.demand import Windows
from distrl.core.replay_messages import MirrorCursor, RowChanges
from distrl.core.spaces import Spaces

_NO_ROW = -1


class ReplayMirror:
    """The shards' ring buffers lie end to end. A row's slot is its shard's offset plus `id % capacity`."""

    def __init__(
        self, spaces: Spaces, demand: Windows, capacities: Sequence[int], device: torch.device
    ) -> None:
        self._demand, self._capacities, self._device = demand, capacities, device
        self._offsets = np.cumsum([0, *capacities]).tolist()
        self.cursors = [MirrorCursor()] * len(capacities)
        observations = _describe_observations(spaces)
        self._observation_names = list(observations)
        self._columns = {
            name: torch.zeros((sum(capacities), *row.shape), dtype=row.dtype, device=device)
            for name, row in (_describe_steps(spaces) | observations).items()
        }
        self._columns["next"].fill_(_NO_ROW)

    @staticmethod
    def count_row_bytes(spaces: Spaces) -> int:
        return sum(row.nbytes for row in (_describe_steps(spaces) | _describe_observations(spaces)).values())

    def apply_changes(self, shard_index: int, changes: RowChanges) -> bool:
        """Return whether the mirror now has all the shard's rows. Repeated changes are harmless."""
        offset, capacity = self._offsets[shard_index], self._capacities[shard_index]
        if changes.generation > self.cursors[shard_index].generation:
            self._columns["next"][offset : offset + capacity] = _NO_ROW
            self.cursors[shard_index] = MirrorCursor(changes.generation)
        cursor = self.cursors[shard_index]
        if changes.generation < cursor.generation or changes.start > max(cursor.end, changes.oldest):
            return False
        if changes.stop > cursor.end:

            def locate_slots(ids: np.ndarray) -> np.ndarray:
                return np.where(ids >= changes.oldest, offset + ids % capacity, _NO_ROW)

            rows = changes.rows | {"previous": locate_slots(changes.rows["previous"])}
            rows["next"] = np.where(rows["next"] > 0, locate_slots(rows["next"]), _NO_ROW)
            slots = upload_array(locate_slots(changes.ids), self._device)
            new_slots = slots[: changes.stop - changes.start]
            for indices, columns in ((slots, rows), (new_slots, changes.unpack_observations())):
                for name, values in columns.items():
                    self._columns[name].index_copy_(0, indices, upload_array(values, self._device))
            self.cursors[shard_index] = MirrorCursor(changes.generation, changes.stop)
        return self.cursors[shard_index].end >= changes.end

    def sample_slots(self, shards: range, shape: tuple[int, int], generator: torch.Generator) -> Tensor:
        """Return slots of steps, uniformly from these adjacent shards, which must hold at least one."""
        start, stop = self._offsets[shards.start], self._offsets[shards.stop]
        step_counts = (self._columns["next"][start:stop] >= 0).cumsum(0)
        ranks = torch.randint(1 << 62, shape, generator=generator, device=self._device) % step_counts[
            -1
        ].clamp(min=1)
        return start + torch.searchsorted(step_counts[:-1], ranks, right=True)

    def gather_windows(self, slots: Tensor) -> Tensors:
        """Return what `distrl.replay.windows.gather` returns for the rows in `slots`, [batches, windows]."""
        demand = self._demand
        path, steps = self._gather_transitions(slots) if demand.length == 1 else self._gather_sequences(slots)
        frames = [path]
        for _ in range(demand.frames - 1):
            frames.insert(0, self._step_back(frames[0]))
        stacked = torch.stack(frames, dim=-1).flatten(2)
        return {name: self._take(name, stacked) for name in self._observation_names} | steps

    def _take(self, name: str, slots: Tensor) -> Tensor:
        return self._columns[name].index_select(0, slots.flatten()).unflatten(0, slots.shape)

    def _step_back(self, slots: Tensor) -> Tensor:
        """Return the preceding rows. A row that begins an episode, or follows an evicted one, stays."""
        previous = self._take("previous", slots).clamp(min=0)
        return torch.where(self._take("next", previous) == slots, previous, slots)

    def _step_forward(self, slots: Tensor) -> Tensor:
        following = self._take("next", slots)
        return torch.where(following >= 0, following, slots)

    def _read_steps(self, slots: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return which rows are steps, their rewards and their discounts. Other rows have 0 and 1."""
        is_step = self._take("next", slots) >= 0
        discounts = self._demand.discount * ~self._take("terminated", slots)
        return is_step, self._take("reward", slots) * is_step, torch.where(is_step, discounts, 1.0)

    def _trace_path(self, slots: Tensor, step_count: int) -> Tensor:
        """Return the rows from `slots` onwards, [batches, step_count + 1, windows]."""
        path = [slots]
        for _ in range(step_count):
            path.append(self._step_forward(path[-1]))
        return torch.stack(path, dim=1)

    def _gather_transitions(self, slots: Tensor) -> tuple[Tensor, Tensors]:
        path = self._trace_path(slots, self._demand.n_step)
        _, rewards, factors = self._read_steps(path[:, :-1])
        discounts = factors.cumprod(dim=1) if self._demand.n_step > 1 else factors
        reward = rewards[:, :1] + (discounts[:, :-1] * rewards[:, 1:]).sum(dim=1, keepdim=True)
        steps = {"action": self._take("action", path[:, :1]), "reward": reward, "discount": discounts[:, -1:]}
        return path[:, :: self._demand.n_step], steps

    def _gather_sequences(self, slots: Tensor) -> tuple[Tensor, Tensors]:
        demand = self._demand
        for _ in range(demand.burn_in):
            slots = self._step_back(slots)
        path = self._trace_path(slots, demand.length)
        is_step, rewards, factors = self._read_steps(path[:, :-1])
        reward, discount = rewards.clone(), factors.clone()
        for ahead in range(1, min(demand.n_step, demand.length)):
            reward[:, :-ahead] += discount[:, :-ahead] * rewards[:, ahead:]
            discount[:, :-ahead] *= factors[:, ahead:]
        times = torch.arange(demand.length, device=self._device)[:, None]
        is_trained = is_step & ((times >= demand.burn_in) | self._take("first", path[:, :1]))
        return path, {
            "action": self._take("action", path[:, :-1]),
            "reward": reward,
            "discount": discount,
            "bootstrap": torch.minimum(times + demand.n_step, is_step.sum(dim=1, keepdim=True)),
            "weight": is_trained.float(),
        }


def _describe_observations(spaces: Spaces) -> Tensors:
    """Return an example row of each column."""
    return {name: torch.from_numpy(rows[0]) for name, rows in spaces.observations.zeros(1).items()}


def _describe_steps(spaces: Spaces) -> Tensors:
    link, flag = torch.tensor(0), torch.tensor(False)
    step = {"action": torch.zeros(spaces.actions.size), "reward": torch.tensor(0.0)}
    return {"next": link, "previous": link, "terminated": flag, "first": flag} | step

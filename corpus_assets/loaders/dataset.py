"""What the three token datasets share: labels, position ids, batches and their order."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Protocol, TypeAlias

import numpy as np

from corpus_assets.core.arrays import Array
from corpus_assets.loaders.order import BatchSampler, ordinals, shuffled
from corpus_assets.loaders.pinning import Pinned
from corpus_assets.sft.format import NO_LOSS

if TYPE_CHECKING:
    import torch

Device: TypeAlias = "torch.device | str | int | None"
Batch: TypeAlias = "tuple[torch.Tensor, ...]"


class Records(Protocol):
    """Mapped records of one length."""

    count: int
    length: int

    def read(self, records: Array) -> tuple[Array, Array]:
        """A row of ids for each record, in their stored type, and a boolean row of those that are trained on."""

    def restarts(self, records: Array) -> Array:
        """Where in those rows, laid end to end, a record, a document or padding begins. It ascends."""


class TokenDataset:
    """Records of `sequence_length` tokens. It is a map-style dataset, as torch's DataLoader takes."""

    def __init__(self, records: Pinned[Records], position_ids: bool) -> None:
        self._records = records
        self._position_ids = position_ids
        self._count = records.get().count
        self.sequence_length = records.get().length
        if position_ids:  # read the index now, so that forked workers share it
            records.get().restarts(np.empty(0, np.int64))

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._records.name}: {len(self):,} records of {self.sequence_length:,} tokens>"

    def sequence(self, index: int) -> tuple[Array, Array]:
        """One record as NumPy arrays: int64 ids, and whether each is trained on."""
        ids, mask = self._records.get().read(self._checked([index]))
        return ids[0].astype(np.int64), mask[0]

    def boundaries(self, index: int) -> Array:
        """Where each document of a record begins, then where its padding does, if any, then its length."""
        return np.append(self._records.get().restarts(self._checked([index])), self.sequence_length)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, torch.Tensor]]:
        """DataLoader calls this, where it exists, to fetch a batch at once."""
        from torch.utils.data import get_worker_info

        from corpus_assets.loaders.transport import Piped

        mapping = Piped if get_worker_info() else dict
        rows = zip(*(tensor.unbind() for tensor in self._batch(self._checked(indices), None, None)), strict=True)
        return [mapping(zip(("input_ids", "labels", "position_ids"), row, strict=False)) for row in rows]

    def training_batch(
        self,
        *,
        micro_step: int,
        batch_size: int,
        rank: int = 0,
        world_size: int = 1,
        seed: int = 0,
        device: Device = None,
        position_ids: bool | None = None,
    ) -> Batch:
        """`(inputs, labels)` of this step, and position ids if asked for here or when the dataset was made."""
        records = shuffled(ordinals(micro_step, batch_size, rank, world_size), len(self), seed)
        return self._batch(np.array(records), device, position_ids)

    def batch_sampler(
        self, *, start: int = 0, stop: int, batch_size: int, rank: int = 0, world_size: int = 1, seed: int = 0
    ) -> BatchSampler:
        """For a DataLoader: the order of `training_batch`, over the micro steps from `start` up to `stop`."""
        return BatchSampler(len(self), range(start, stop), batch_size, rank, world_size, seed)

    def evaluation_batch(
        self,
        *,
        batch_index: int,
        batch_size: int,
        rank: int = 0,
        world_size: int = 1,
        device: Device = None,
        position_ids: bool | None = None,
    ) -> Batch:
        """Records in their stored order, starting over past the end."""
        records = [place % len(self) for place in ordinals(batch_index, batch_size, rank, world_size)]
        return self._batch(np.array(records), device, position_ids)

    def evaluation_batches(
        self,
        *,
        batch_size: int,
        rank: int = 0,
        world_size: int = 1,
        device: Device = None,
        position_ids: bool | None = None,
        fill: bool = False,
    ) -> Iterator[Batch]:
        """Every record once, over all ranks together. A rank's last batch may be short, or missing.

        With `fill`, every rank gets the same number of whole batches, and the extra rows have no labels.
        """
        step = 0
        while (places := ordinals(step, batch_size, rank, world_size)).start - fill * rank * batch_size < len(self):
            records = np.arange(places.start, places.stop if fill else min(places.stop, len(self)))
            batch = self._batch(records % len(self), device, position_ids)
            batch[1][max(0, len(self) - places.start) :] = NO_LOSS
            yield batch
            step += 1

    def _checked(self, indices: Sequence[int]) -> Array:
        wanted = list(map(operator.index, indices))
        if outside := [index for index in wanted if not -len(self) <= index < len(self)]:
            raise IndexError(f"{self._records.name} has {len(self):,} records, from 0; there is no {outside[0]}.")
        return np.array(wanted, np.int64) % len(self)

    def _batch(self, records: Array, device: Device, position_ids: bool | None) -> Batch:
        import torch

        with_positions = self._position_ids if position_ids is None else position_ids
        ids, mask = self._records.get().read(records)
        # One block: glibc would hand two back to the system after every step, and fault them in again.
        block = np.empty((3 if with_positions else 2, *ids.shape), np.int64)
        labels: Array = ids.astype(np.int32 if ids.itemsize < 4 else np.int64)
        block[0] = labels
        # Arithmetic runs in vector registers, where `np.where` would branch on every token.
        labels -= NO_LOSS
        labels *= mask.view(np.uint8)
        labels += NO_LOSS
        block[1] = labels
        if with_positions:
            restarts = self._records.get().restarts(records)
            firsts = np.repeat((restarts % self.sequence_length).astype(np.int32), np.diff(restarts, append=ids.size))
            block[2] = np.arange(self.sequence_length, dtype=np.int32) - firsts.reshape(ids.shape)
            block[1].reshape(-1)[restarts] = NO_LOSS  # it would be predicted from the document before
        return tuple(torch.from_numpy(part).to(device) for part in block)


def cu_seqlens(position_ids: torch.Tensor) -> torch.Tensor:
    """The int32 boundaries of a batch's sequences, its rows laid end to end, as variable-length attention takes."""
    import torch

    flat = position_ids.flatten()
    return torch.cat([torch.nonzero(flat == 0).flatten(), flat.new_tensor([len(flat)])]).to(torch.int32)

"""What the three token datasets share: labels, position ids, batches and their order."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from corpus_assets.core.arrays import Array
from corpus_assets.loaders.errors import LoaderError
from corpus_assets.loaders.order import ordinals, permuted, shuffled
from corpus_assets.loaders.pinning import Pinned
from corpus_assets.sft.format import NO_LOSS

if TYPE_CHECKING:
    import torch

Device: TypeAlias = "torch.device | str | int | None"
Batch: TypeAlias = "tuple[torch.Tensor, ...]"
_KEYS = ("input_ids", "labels", "position_ids")


class Records(Protocol):
    """Mapped records of one length."""

    count: int
    length: int
    is_permuted: bool  # which of the two orders its batches have
    has_index: bool  # whether it is known where documents begin

    def read(self, records: Array) -> tuple[Array, Array]:
        """A row of ids for each record, in their stored type, and a boolean row of those that are trained on."""

    def restarts(self, records: Array) -> Array:
        """Where in those rows, laid end to end, a record, a document or padding begins. It ascends."""


class TokenDataset:
    """Records of `sequence_length` tokens. It is a map-style dataset, as torch's DataLoader takes."""

    def __init__(self, records: Pinned[Any], position_ids: bool | None, *, is_training_split: bool) -> None:
        self._records: Pinned[Records] = records
        self._position_ids = position_ids
        self._is_training_split = is_training_split
        self._has_begun = False  # a training step has been served
        self._is_marked = False
        self._reported_length: int | None = None
        self._measure()
        if position_ids:  # Read the index now, so that forked workers share it.
            records.get().restarts(np.empty(0, np.int64))

    def _measure(self) -> None:
        self._count, self.sequence_length = self._records.get().count, self._records.get().length

    def __len__(self) -> int:
        self._reported_length = self._count
        return self._count

    @property
    def sha256(self) -> str:
        """Of the version that it reads. Save it with a checkpoint, and resume with `version=`."""
        return self._records.sha256

    @property
    def tokenizer_path(self) -> Path | None:
        """The folder of the tokenizer that made these ids. None for tokens that were made elsewhere."""
        return next(filter(None, (origin.tokenizer_path for origin in self._records.origins)), None)

    def state_dict(self) -> dict[str, str]:
        return {"sha256": self.sha256}

    def load_state_dict(self, state: Mapping[str, str]) -> None:
        """Go back to the version that the state was saved from."""
        if state["sha256"] != self.sha256:
            self._records.switch_to(state["sha256"])
            self._is_marked = False
            self._measure()
        self._has_begun = True

    def _begin_at(self, step: int) -> None:
        if step > 0 and not self._has_begun and not self._records.is_named:
            for origin in self._records.origins:
                if origin.rivals():
                    raise LoaderError(
                        f"Step {step} resumes a run, which may have begun on other data and would repeat or skip "
                        f"documents. {origin.listing()} Give `version=` the run's own, which is its dataset's `sha256`."
                    )
        self._has_begun = True
        self._mark_trained()

    def _mark_trained(self) -> None:
        if not self._is_marked:
            self._is_marked = True
            for origin in self._records.origins:
                origin.mark_trained()

    def records_of_step(
        self, *, micro_step: int, batch_size: int, rank: int = 0, world_size: int = 1, seed: int = 0
    ) -> list[int]:
        """The numbers of the records in a training batch. Asking does not count as training."""
        order = permuted if self._records.get().is_permuted else shuffled
        return order(ordinals(micro_step, batch_size, rank, world_size), self._count, seed)

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} {self._records.name}: {self._count:,} records of {self.sequence_length:,} tokens>"
        )

    def sequence(self, index: int) -> tuple[Array, Array]:
        """One record as NumPy arrays: int64 ids, and whether each is trained on."""
        ids, mask = self._records.get().read(self._checked([index]))
        return ids[0].astype(np.int64), mask[0]

    def boundaries(self, index: int) -> Array:
        """Where each document of a record begins, then where its padding does, if any, then its length."""
        return np.append(self._records.get().restarts(self._checked([index])), self.sequence_length)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        return self._rows([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, torch.Tensor]]:
        """DataLoader calls this, where it exists, to fetch a batch at once."""
        if self._reported_length not in (None, self._count):
            raise LoaderError(
                f"The sampler was made for {self._reported_length:,} records, and the loaded state is of a version "
                f"with {self._count:,}. Open the dataset with version={self.sha256[:12]!r}, or use its `batch_sampler`."
            )
        return self._rows(indices)

    def _rows(self, indices: Sequence[int]) -> list[dict[str, torch.Tensor]]:
        from corpus_assets.loaders.transport import Row

        if self._is_training_split:
            self._mark_trained()
        tensors = self._batch(self._checked(indices), None, self._keeps_documents_apart)
        return [
            Row(zip(_KEYS, row, strict=False)) for row in zip(*(tensor.unbind() for tensor in tensors), strict=True)
        ]

    @property
    def _keeps_documents_apart(self) -> bool:
        """In dicts, which go to a model as they are. A tuple has a third tensor only on request."""
        return self._records.get().has_index if self._position_ids is None else self._position_ids

    def model_inputs(
        self,
        *,
        micro_step: int,
        batch_size: int,
        rank: int = 0,
        world_size: int = 1,
        seed: int = 0,
        device: Device = None,
    ) -> dict[str, Any]:
        """This step's batch for `model(**batch)`, in which each document has the loss that it would have alone."""
        step = {
            "micro_step": micro_step,
            "batch_size": batch_size,
            "rank": rank,
            "world_size": world_size,
            "seed": seed,
        }
        tensors = self.training_batch(**step, device=device, position_ids=self._keeps_documents_apart)
        return with_cache_off(dict(zip(_KEYS, tensors, strict=False)))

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
        records = self.records_of_step(
            micro_step=micro_step, batch_size=batch_size, rank=rank, world_size=world_size, seed=seed
        )
        self._begin_at(micro_step)
        return self._batch(np.array(records), device, position_ids)

    def batch_sampler(
        self, *, start: int = 0, stop: int, batch_size: int, rank: int = 0, world_size: int = 1, seed: int = 0
    ) -> BatchSampler:
        """For a DataLoader: the order of `training_batch`, over the micro steps from `start` up to `stop`."""
        if start:  # From 0, a StatefulDataLoader may yet load the state of another version.
            self._begin_at(start)
        self._reported_length = None
        return BatchSampler(
            self, range(start, stop), {"batch_size": batch_size, "rank": rank, "world_size": world_size, "seed": seed}
        )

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
        records = [place % self._count for place in ordinals(batch_index, batch_size, rank, world_size)]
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
        while (places := ordinals(step, batch_size, rank, world_size)).start - fill * rank * batch_size < self._count:
            records = np.arange(places.start, places.stop if fill else min(places.stop, self._count))
            batch = self._batch(records % self._count, device, position_ids)
            batch[1][max(0, self._count - places.start) :] = NO_LOSS
            yield batch
            step += 1

    def _checked(self, indices: Sequence[int]) -> Array:
        wanted = list(map(operator.index, indices))
        if outside := [index for index in wanted if not -self._count <= index < self._count]:
            raise IndexError(f"{self._records.name} has {self._count:,} records, from 0; there is no {outside[0]}.")
        return np.array(wanted, np.int64) % self._count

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
            # A document's first token would be predicted from the document before.
            block[1].reshape(-1)[restarts] = NO_LOSS
        return tuple(torch.from_numpy(part).to(device) for part in block)


class BatchSampler:
    """The records of each step's `training_batch`, for a DataLoader's `batch_sampler`."""

    def __init__(self, dataset: TokenDataset, steps: range, options: dict[str, int]) -> None:
        self._dataset, self._steps, self._options = dataset, steps, options
        self._next_step = self._first_step = steps.start

    def __len__(self) -> int:
        return len(self._steps)

    def __iter__(self) -> Iterator[list[int]]:
        self._next_step, self._first_step = self._first_step, self._steps.start
        for step in range(self._next_step, self._steps.stop):
            self._next_step = step + 1
            yield self._dataset.records_of_step(micro_step=step, **self._options)

    def state_dict(self) -> dict[str, Any]:
        """A StatefulDataLoader restores the dataset only in its workers, so the version is saved here too."""
        return {"dataset": self._dataset.state_dict(), "next_step": self._next_step}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._dataset.load_state_dict(state["dataset"])
        self._next_step = self._first_step = state["next_step"]


def with_cache_off(batch: dict[str, Any]) -> dict[str, Any]:
    """With a cache, transformers ignores the boundaries that position ids mark."""
    if "position_ids" in batch:
        batch["use_cache"] = False
    return batch


def cu_seqlens(position_ids: torch.Tensor) -> torch.Tensor:
    """The int32 boundaries of a batch's sequences, its rows laid end to end, as variable-length attention takes."""
    import torch

    flat = position_ids.flatten()
    return torch.cat([torch.nonzero(flat == 0).flatten(), flat.new_tensor([len(flat)])]).to(torch.int32)

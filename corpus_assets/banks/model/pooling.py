"""From hidden states to a bank's rows, all in float32. It imports torch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch.nn import functional

from corpus_assets.banks.format import HALF
from corpus_assets.banks.model.pipeline import Pipeline
from corpus_assets.core.arrays import Array
from corpus_assets.core.manifest import read_json

Layer = Callable[[torch.Tensor], torch.Tensor]


def _weighted_mean(states: torch.Tensor, skipped: int) -> torch.Tensor:
    weights = torch.arange(skipped + 1, skipped + states.shape[1] + 1, device=states.device, dtype=states.dtype)
    return (states * weights[:, None]).sum(1) / weights.sum()


# Batches hold texts of one length, so there is no padding to mask.
_POOLINGS: dict[str, Callable[[torch.Tensor, int], torch.Tensor]] = {
    "mean": lambda states, _: states.mean(1),
    "cls": lambda states, _: states[:, 0],
    "last": lambda states, _: states[:, -1],
    "max": lambda states, _: states.amax(1),
    "mean_sqrt_len_tokens": lambda states, _: states.sum(1) / states.shape[1] ** 0.5,
    "weighted_mean": _weighted_mean,
}


class Head:
    def __init__(self, pipeline: Pipeline, poolings: Sequence[str]) -> None:
        self._poolings, self._dimensions = poolings, pipeline.dimensions
        self._layers = [_layer(kind, folder) for kind, folder in pipeline.later if kind != "Dropout"]

    def rows(self, hidden: torch.Tensor, skipped: int) -> Array:
        """The first `skipped` tokens, a prompt, are left out of the pooling."""
        skipped = min(skipped, hidden.shape[1] - 1)
        states = hidden[:, skipped:].float()
        vectors = torch.cat([_POOLINGS[name](states, skipped) for name in self._poolings], dim=1).cpu()
        for layer in self._layers:
            vectors = layer(vectors)
        # The norm is taken in float64, where no finite float32 overflows when it is squared.
        return functional.normalize(vectors[:, : self._dimensions].double(), eps=1e-300).numpy().astype(HALF)


def _layer(kind: str, folder: Path) -> Layer:
    if kind == "Normalize":
        return functional.normalize
    safe = folder / "model.safetensors"
    stored = load_file(safe) if safe.exists() else torch.load(folder / "pytorch_model.bin", "cpu", weights_only=True)
    weights = {name: tensor.float() for name, tensor in stored.items()}
    if kind == "LayerNorm":
        return lambda x: functional.layer_norm(x, x.shape[1:], weights["norm.weight"], weights["norm.bias"])
    config = read_json(folder / "config.json")
    name = config.get("activation_function", "torch.nn.Tanh")
    if not name.startswith("torch.nn.") or config.get("module_input_name") not in (None, "sentence_embedding"):
        raise ValueError(f"{folder.name} is not a torch.nn activation over the pooled vector")
    activation = getattr(torch.nn, name.rpartition(".")[2])()

    def dense(x: torch.Tensor) -> torch.Tensor:
        result = activation(functional.linear(x, weights["linear.weight"], weights.get("linear.bias")))
        if not config.get("use_residual"):
            return result
        return result + (functional.linear(x, weights["residual.weight"]) if "residual.weight" in weights else x)

    return dense

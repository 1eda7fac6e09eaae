"""What a model's folder says about turning text into a vector, read without torch."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from corpus_assets.banks.settings import POOLING_NAMES
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import read_json

MODULES = "modules.json"
_LATER_MODULES = ("Dense", "Normalize", "LayerNorm", "Dropout")
# Older sentence-transformers folders have a flag for each pooling; those that are set are joined in this order.
_POOLING_FLAGS = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weighted_mean",
    "lasttoken": "last",
}
_DOCUMENT_PROMPTS = ("document", "passage", "corpus")  # sentence-transformers looks for these, in this order.
_PASSED_ON = ("model", "tokenizer", "processor", "config", "processing")  # Each is followed by `_args` or `_kwargs`.


@dataclass(frozen=True)
class Pipeline:
    """The defaults are for a plain transformers model."""

    transformer: Path
    poolings: tuple[str, ...] = ("mean",)
    special_tokens: bool = False
    max_tokens: int | None = None
    lower_case: bool = False
    prompt: str = ""  # The prompt that the model uses where none is asked for.
    document_prompt: str | None = None
    query_prompt: str | None = None
    pool_prompt: bool = True
    later: list[tuple[str, Path]] = field(default_factory=list)  # The class and folder of each later module.
    dimensions: int | None = None  # The vector is cut to this many values.


def module_folders(folder: Path) -> list[tuple[str, Path]]:
    """The class and the folder of each module of a sentence-transformers model; none for any other."""
    if not (folder / MODULES).is_file():
        return []
    try:
        modules = [(str(module["type"]), Path(module["path"])) for module in read_json(folder / MODULES)]
    except (TypeError, KeyError):
        raise CorpusError(f"{folder / MODULES} is not a list of modules with `type` and `path`. Restore it.") from None
    if any(path.is_absolute() or ".." in path.parts for _, path in modules):
        raise CorpusError(f"{folder / MODULES} points outside the model's folder. Save the model again.")
    return [
        (kind.rpartition(".")[2] if kind.startswith("sentence_transformers.") else kind, folder / path)
        for kind, path in modules
    ]


def read_pipeline(folder: Path) -> Pipeline:
    modules = module_folders(folder)
    if not modules:
        return Pipeline(folder)
    kinds = [kind for kind, _ in modules]
    if kinds[:2] != ["Transformer", "Pooling"] or set(kinds[2:]) - set(_LATER_MODULES):
        raise CorpusError(
            f"The model in {folder} has the modules {', '.join(kinds)}. What can be run is a Transformer, a Pooling, "
            f"then any of {', '.join(_LATER_MODULES)}. Encode with the model's own code and use `imported_bank`."
        )
    transformer = _config(min(modules[0][1].glob("sentence_*_config.json"), default=None))
    _require_plain_text(folder, transformer)
    pooling, general = read_json(modules[1][1] / "config.json"), _config(folder / "config_sentence_transformers.json")
    modes = pooling.get("pooling_mode") or [
        mode for flag, mode in _POOLING_FLAGS.items() if pooling.get(f"pooling_mode_{flag}")
    ]
    poolings = tuple(POOLING_NAMES.get(mode, mode) for mode in ([modes] if isinstance(modes, str) else modes))
    if unknown := set(poolings) - set(_POOLING_FLAGS.values()):
        raise CorpusError(f"The model in {folder} pools by {min(unknown)!r}, which is unknown. Use `imported_bank`.")
    prompts = general.get("prompts") or {}
    return Pipeline(
        modules[0][1],
        poolings or ("mean",),
        special_tokens=True,
        max_tokens=transformer.get("max_seq_length"),
        lower_case=bool(transformer.get("do_lower_case")),
        prompt=prompts.get(general.get("default_prompt_name")) or "",
        document_prompt=next((prompts[name] for name in _DOCUMENT_PROMPTS if prompts.get(name)), None),
        query_prompt=prompts.get("query") or None,
        pool_prompt=pooling.get("include_prompt", True),
        later=modules[2:],
        dimensions=general.get("truncate_dim"),
    )


def require_stock_code(pipeline: Pipeline, model: str) -> None:
    """Given a known `model_type`, transformers would quietly run its own class in place of the model's."""
    for name in ("config.json", "tokenizer_config.json"):
        if _config(pipeline.transformer / name).get("auto_map"):
            raise CorpusError(
                f"{model} names code of its own in the `auto_map` of its {name}. That code is never run here, and "
                "transformers' stock class would give other vectors. Encode with its own code and use `imported_bank`."
            )


@contextmanager
def model_errors(model: str, *, if_out_of_memory: str) -> Iterator[None]:
    """Turn what loading or running a model raises into a message with its fix."""
    try:
        yield
    except CorpusError:
        raise
    except Exception as error:  # torch and transformers raise every type there is.
        if isinstance(error, OSError) and error.errno:
            raise
        first_line = str(error).strip().partition("\n")[0]
        reason = f"{type(error).__name__}: {first_line}"
        fix = "It must be a text model that transformers runs without code of its own."
        if "memory" in reason.lower():
            fix = if_out_of_memory
        raise CorpusError(f"{model} could not be run ({reason}). {fix}") from error


def _config(path: Path | None) -> dict[str, Any]:
    return dict(read_json(path)) if path and path.is_file() else {}


def _require_plain_text(folder: Path, config: dict[str, Any]) -> None:
    """Ignoring any of these would give other vectors than the model's own, and no sign of it."""
    unusual = [key for name in _PASSED_ON for key in (f"{name}_args", f"{name}_kwargs") if config.get(key)]
    if config.get("transformer_task", "feature-extraction") != "feature-extraction":
        unusual.append("transformer_task")
    plain = {"text": {"method": "forward", "method_output_name": "last_hidden_state"}}
    if config.get("modality_config", plain) != plain:
        unusual.append("modality_config")
    if unusual:
        raise CorpusError(
            f"The model in {folder} sets its own `{unusual[0]}`, which cannot be followed here. "
            "Encode with sentence-transformers and use `imported_bank`."
        )

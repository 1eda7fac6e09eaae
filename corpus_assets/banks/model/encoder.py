"""A loaded model. It imports torch, so it is imported only when there is something to encode."""

from __future__ import annotations

import copy
import os
import platform
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from transformers.pytorch_utils import Conv1D

from corpus_assets.banks.model.pipeline import Pipeline, read_pipeline
from corpus_assets.banks.model.pooling import Head
from corpus_assets.banks.settings import FeatureBank
from corpus_assets.core.arrays import Array
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.markdown import format_list

CPU_BATCH_TOKENS = 1024
GPU_BATCH_VALUES = 1 << 24  # Tokens times hidden size: a narrow model needs more tokens to fill a GPU.
STREAMS_PER_GPU = 2  # One batch is computed while the other's thread copies and finishes its results.
PADDING_TOLERANCE = 1e-4  # Rounding in float32 moves a logit by less.
SHORT_TEXT_TOKENS = 512
SMALL_MODEL_PARAMETERS = 150_000_000
CUT_MARGIN = 128  # Cutting a text changes only the tokens of its last word, which are fewer than this.


def devices_for(setting: str) -> list[str]:
    # `device_count` alone also counts GPUs whose driver is too old for this torch.
    count = torch.cuda.device_count() if setting != "cpu" and torch.cuda.is_available() else 0
    gpus = [f"cuda:{number}" for number in range(count)]
    if setting in ("auto", "cpu"):
        return gpus or ["cpu"]
    if chosen := [gpu for gpu in gpus if setting in (gpu, "cuda")]:
        return chosen
    raise CorpusError(
        f"`device: {setting}` is not here: torch {torch.__version__} sees {len(gpus)} GPUs. "
        "Install a CUDA build of torch, or set `device: auto`."
    )


class Encoder:
    """A tokenizer, and a copy of the model on each device. Threads may share one."""

    def __init__(self, folder: Path, settings: FeatureBank, *, framed: bool, classifying: bool = False) -> None:
        transformers.logging.set_verbosity_error()  # The warnings that matter become errors of ours.
        transformers.logging.disable_progress_bar()
        self.devices = devices_for(settings.device)
        self.on_cpu = self.devices == ["cpu"]
        self._pipeline = pipeline = read_pipeline(folder)
        self._special_tokens = pipeline.special_tokens or framed
        self._tokenizing = threading.Lock()
        self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(
            pipeline.transformer, trust_remote_code=False, split_special_tokens=True
        )
        if len(self._tokenizer) <= len(self._tokenizer.all_special_ids):
            raise CorpusError(f"{settings.model} has no tokenizer. Save one there with `save_pretrained`.")
        model = _load_model(pipeline, settings, on_cpu=self.on_cpu, classifying=classifying)
        self.config = model.config
        self.limit = min(settings.max_key_tokens, pipeline.max_tokens or self._tokenizer.model_max_length)
        self.limit = min(self.limit, _positions(model) or self.limit)
        poolings = [settings.pooling] if settings.pooling else pipeline.poolings
        self._head = Head(pipeline, poolings)
        width = getattr(model.config.get_text_config(), "hidden_size", 1024)
        self.batch_tokens = CPU_BATCH_TOKENS if self.on_cpu else GPU_BATCH_VALUES // width
        copies = [copy.deepcopy(model).to(device) for device in self.devices[1:]]
        self._replicas = [model.to(self.devices[0]), *copies]
        self._streams = [_new_stream(device) for device in self.devices * STREAMS_PER_GPU]
        self.gpu_streams = len(self._streams)

    def _encoded(self, texts: Sequence[str], limit: int | None) -> Any:
        with self._tokenizing:
            return self._tokenizer(
                [text.lower() for text in texts] if self._pipeline.lower_case else list(texts),
                add_special_tokens=self._special_tokens,
                truncation=limit is not None,
                max_length=limit,
                return_attention_mask=False,
                return_token_type_ids=False,
                return_special_tokens_mask=True,
            )

    def prompt_tokens(self, prompt: str) -> int:
        """How many tokens at the start of a text with this prompt are left out of the pooling."""
        [ids] = self._encoded([prompt], None)["input_ids"]
        if self.limit <= len(ids):
            raise CorpusError(
                f"The model adds {len(ids)} tokens of its own to a text. Set `max_key_tokens` above that."
            )
        if self._pipeline.pool_prompt or not prompt:
            return 0
        return len(ids) - (ids[-1] in self._tokenizer.all_special_ids)

    def _cut_ids(self, texts: list[str], size: int, limit: int) -> list[Array]:
        """Only `size` characters of a long text are tokenized, if those hold enough tokens."""
        from_end = self._tokenizer.truncation_side == "left"
        parts = [text[-size:] if from_end else text[:size] for text in texts]
        encoded = self._encoded(parts, limit + CUT_MARGIN)
        found, too_few = [], []
        for number, (ids, added) in enumerate(zip(encoded["input_ids"], encoded["special_tokens_mask"], strict=True)):
            if len(texts[number]) > size and len(ids) < limit + CUT_MARGIN:
                too_few.append(number)
            found.append(np.array(ids, np.int32))
            if (excess := len(ids) - limit) > 0:
                own = np.flatnonzero(np.logical_not(added))
                found[-1] = np.delete(found[-1], own[:excess] if from_end else own[-excess:])
        if too_few:
            for number, ids in zip(too_few, self._cut_ids([texts[at] for at in too_few], 4 * size, limit), strict=True):
                found[number] = ids
        return found

    def tokenize(self, texts: Sequence[str], prompt: str) -> list[Array]:
        """A text that gives no token at all, such as a zero-width space, stands as the unknown token."""
        known = (self._tokenizer.unk_token_id, self._tokenizer.eos_token_id, 0)
        nothing = np.array([next(token for token in known if token is not None)], np.int32)
        found = self._cut_ids([prompt + text for text in texts], 5 * (self.limit + CUT_MARGIN), self.limit)
        return [ids if len(ids) else nothing for ids in found]

    def count_cut(self, texts: Sequence[str], prompt: str) -> int:
        """How many of these have more tokens than are encoded."""
        found = self._cut_ids([prompt + text for text in texts], 5 * (self.limit + CUT_MARGIN), self.limit + 1)
        return sum(len(ids) > self.limit for ids in found)

    def rows(self, ids: Array, prompt_tokens: int, thread: int = 0) -> Array:
        """The rows of a batch of texts of one length. Each thread keeps to one device."""
        with self._outputs(ids, np.ones_like(ids), thread) as outputs:
            return self._head.rows(outputs.last_hidden_state, prompt_tokens)

    def logits(self, texts: Sequence[Array], thread: int = 0) -> Array:
        """Of an encoder that is `classifying`. The texts must have one length, unless it `ignores_padding`."""
        lengths = np.array([len(ids) for ids in texts])
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.full(mask.shape, self.config.pad_token_id)
        ids[mask] = np.concatenate(texts)
        with self._outputs(ids, mask, thread) as outputs:
            return outputs.logits.float().cpu().numpy()

    @cached_property
    def ignores_padding(self) -> bool:
        """Whether a padded text gets the logits that it gets alone. With FNet, ConvBERT or XLNet it does not."""
        if self.config.pad_token_id < 0:
            return False
        short, long = self.tokenize(["A short text.", "A much longer text. " * 20], "")
        return np.allclose(self.logits([short, long])[0], self.logits([short])[0], rtol=0, atol=PADDING_TOLERANCE)

    @contextmanager
    def _outputs(self, ids: Array, mask: Array, thread: int) -> Iterator[Any]:
        """The block stays on the thread's CUDA stream, so that its copy to the CPU waits for the model."""
        place, stream = thread % len(self.devices), self._streams[thread % len(self._streams)]
        with torch.inference_mode(), nullcontext() if stream is None else torch.cuda.stream(stream):
            tokens, attended = (torch.from_numpy(each).to(self.devices[place], torch.int64) for each in (ids, mask))
            yield self._replicas[place](input_ids=tokens, attention_mask=attended, return_dict=True)

    @staticmethod
    def use_threads(count: int) -> None:
        """Set how many cores torch uses for the calling thread's work."""
        torch.set_num_threads(count)


def _new_stream(device: str) -> torch.cuda.Stream | None:
    if device == "cpu":
        return None
    # cuDNN's attention builds a plan for every new shape, and nearly every batch here has one.
    torch.backends.cuda.enable_cudnn_sdp(False)
    torch.cuda.synchronize(device)  # The weights were copied on the default stream, which a new one does not wait for.
    return torch.cuda.Stream(device)


def _load_model(pipeline: Pipeline, settings: FeatureBank, *, on_cpu: bool, classifying: bool) -> Any:
    """Unless it is `classifying`, the body alone: no head and, of a model with both halves, no decoder."""
    config = transformers.AutoConfig.from_pretrained(pipeline.transformer, trust_remote_code=False)
    config.use_cache = False
    has_encoder_class = type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
    model_class: Any = transformers.AutoModelForTextEncoding if has_encoder_class else transformers.AutoModel
    if classifying:
        model_class = transformers.AutoModelForSequenceClassification
        if getattr(config, "pad_token_id", None) is None:
            config.pad_token_id = -1  # A decoder refuses batches without one, even if they have no padding.
    model, loading = model_class.from_pretrained(
        pipeline.transformer,
        config=config,
        dtype=getattr(torch, settings.precision),
        # On short texts the fused kernel is slower on a CPU than plain products.
        attn_implementation="eager" if on_cpu and settings.max_key_tokens <= SHORT_TEXT_TOKENS else None,
        trust_remote_code=False,
        output_loading_info=True,
    )
    if missing := sorted(key for key in loading["missing_keys"] if not key.startswith(("pooler.", "decoder."))):
        raise CorpusError(
            f"{settings.model} lacks the weights {format_list(missing)}, which would be random. Save it again."
        )
    if config.is_encoder_decoder and not has_encoder_class and not classifying:
        model = model.get_encoder()
    model.eval().requires_grad_(False)
    if on_cpu:
        _multiply_with_onednn(model)
    return model


def _positions(model: Any) -> int | None:
    """How many tokens the model has positions for. RoBERTa's count starts after its padding id."""
    count = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return count - (0 if padding is None else padding + 1) if count and count > 0 else None


def _multiply_with_onednn(model: Any) -> None:
    """torch gives float32 products to MKL, which runs at half speed on AMD processors. oneDNN does not.

    A small model also gets a copy of its weights in oneDNN's own layout, which saves a tenth more.
    """
    if platform.machine() != "x86_64" or not torch.backends.mkldnn.is_available():
        return
    # oneDNN and torch each keep the kernels of 1,024 shapes, which takes hundreds of MB. Batches go by length,
    # so old shapes do not come back. Both read this at their first product.
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "64")
    if not _onednn_works(model.dtype):
        return
    small = model.num_parameters() <= SMALL_MODEL_PARAMETERS
    for module in model.modules():
        if type(module) is Conv1D:  # This is GPT-2's linear layer, whose weight is transposed.
            module.weight.data = module.weight.t().contiguous().t()
        elif type(module) is not torch.nn.Linear:
            continue
        weight = module.weight.t() if type(module) is Conv1D else module.weight
        weight = torch.ops.mkldnn._reorder_linear_weight(weight, CPU_BATCH_TOKENS) if small else weight
        module.forward = partial(_linear, weight, module.bias)


def _onednn_works(dtype: torch.dtype) -> bool:
    """torch has no public name for these operators, so they are tried first. Without them its own products are used."""
    weight, x = torch.arange(6, dtype=dtype).reshape(2, 3), torch.ones(1, 3, dtype=dtype)
    try:
        reordered = torch.ops.mkldnn._reorder_linear_weight(weight, CPU_BATCH_TOKENS)
        return all(torch.equal(_linear(each, None, x), x @ weight.T) for each in (weight, reordered))
    except (AttributeError, RuntimeError, TypeError):  # A processor without bfloat16 raises one too.
        return False


def _linear(weight: torch.Tensor, bias: torch.Tensor | None, x: torch.Tensor) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")

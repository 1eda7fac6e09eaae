"""What a record should be, worked out by `tokenizers` alone and with none of the code that builds records."""

from __future__ import annotations

from corpus_assets.core.arrays import strings
from corpus_assets.sources.format import SourceFile
from corpus_assets.tokenizer.engines.encoder import encoder_of
from corpus_assets.tokenizer.engines.reference import BATCH_CHARS, reference_ids
from corpus_assets.tokenizer.format import TokenizerInfo


def expected_record(tokenizer: TokenizerInfo, text: str, file: SourceFile, bos_id: int | None) -> list[int]:
    if file.content.columns.conversation:
        ids = _conversation_ids(tokenizer, text, file.allow_special_tokens)
    else:
        ids = _ids(tokenizer, text, match_special=file.allow_special_tokens)
    if bos_id is not None and ids[:1] == [bos_id]:
        ids = ids[1:]
    ending = [] if ids[-1:] == [tokenizer.eos_id] else [tokenizer.eos_id]
    return ([] if bos_id is None else [bos_id]) + ids + ending


def _ids(tokenizer: TokenizerInfo, text: str, *, match_special: bool) -> list[int]:
    backend = encoder_of(tokenizer, match_special=match_special, fast=False).reference
    if len(text) >= BATCH_CHARS:  # Encoding it in one call could take more memory than there is.
        return reference_ids(backend, [text]).ids.tolist()
    return backend.encode(text, add_special_tokens=False).ids


def _conversation_ids(tokenizer: TokenizerInfo, text: str, allow_special_tokens: bool) -> list[int]:
    from corpus_assets.tokenizer.chat import chat_encoder_of

    chat = chat_encoder_of(tokenizer, fast=False)
    conversation, guarded = next(chat.conversations(strings([text]), allow_special_tokens))
    rendered = chat.template.render(conversation)
    if not guarded:
        return _ids(tokenizer, rendered, match_special=True)
    aliased = [chat.aliased(rendered)]  # The conversation spells a special token, which must stay text.
    return chat.unaliased(aliased, reference_ids(chat.alias_tokenizer, aliased))[0].ids.tolist()

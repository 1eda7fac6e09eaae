"""Replaces e-mail addresses, public IP addresses, and keys of well-known shapes. Doing it again changes nothing."""

from __future__ import annotations

import ipaddress
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus_assets.core.arrays import string_buffers, strings, strings_from, to_arrow, to_numpy, union_of

REDACTION_VERSION = 2
EMAIL, IPV4, IPV6, KEY = "email@example.com", "192.0.2.1", "2001:db8::1", "<REDACTED_KEY>"  # all reserved for examples

_KEY_SHAPES = (
    r"(?:AKIA|ASIA)[0-9A-Z]{16}",  # AWS
    r"gh[pousr]_[0-9A-Za-z]{36,}",  # GitHub
    r"github_pat_[0-9A-Za-z_]{22,}",
    r"glpat-[0-9A-Za-z_-]{20,}",  # GitLab
    r"hf_[0-9A-Za-z]{30,}",  # Hugging Face
    r"sk-(?:proj|ant|svcacct|admin)-[0-9A-Za-z_-]{20,}",  # OpenAI, Anthropic
    r"sk-[0-9A-Za-z]{32,}",
    r"[sr]k_(?:live|test)_[0-9A-Za-z]{16,}",  # Stripe
    r"xox[abeprs]-[0-9A-Za-z-]{10,}",  # Slack
    r"AIza[0-9A-Za-z_-]{35}",  # Google
    r"npm_[0-9A-Za-z]{36}",
    r"pypi-AgE[0-9A-Za-z_-]{50,}",
    r"SG\.[0-9A-Za-z_-]{22}\.[0-9A-Za-z_-]{43}",  # SendGrid
    r"eyJ[0-9A-Za-z_-]{8,}\.eyJ[0-9A-Za-z_-]{8,}\.[0-9A-Za-z_-]{8,}",  # JSON Web Token
)
_KEY = re.compile(rf"(?<![0-9A-Za-z])(?:{'|'.join(_KEY_SHAPES)})")
_AWS_SECRET = re.compile(r"((?i:secret_?access_?key)\W{1,5})[0-9A-Za-z/+]{40}")
# A block whose end is cut off is still a key, for as many lines as look like one.
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----"
    r"(?:(?:[^-]|-(?!----)){0,20000}+-----END [A-Z ]*-----|(?:\s+[0-9A-Za-z/+=]{16,})+)"
)
# Chinese and Japanese put no space before an address, so their letters are no part of one.
_LETTER = r"0-9A-Za-z\u00c0-\u052f"
_EMAIL = re.compile(
    rf"(?<![{_LETTER}_.%+-])[{_LETTER}_.%+-]+@(?:[{_LETTER}-]{{1,63}}\.){{1,8}}[A-Za-z]{{2,24}}(?![A-Za-z])"
)
_NOT_EMAIL = re.compile(r"^git@|@(?:self|np|torch)\.|\.(?:png|jpe?g|gif|svg|webp|js|css|service|socket|timer)$")
_IPV4 = re.compile(r"(?<![0-9A-Za-z_])(?<![0-9]\.)(?:[0-9]{1,3}\.){3}[0-9]{1,3}(?![0-9A-Za-z_]|\.[0-9])")
_BEFORE_A_VERSION = re.compile(
    r"(?i)(?:(?<![a-z])(?:v|ver|versions?|release|build|firmware|(?:section|chapter|clause|figure|table)s?)\b\W{0,4}"
    r"|[=<>~]=|[§a-z][-§]|§ ?)$"
)
_IPV6 = re.compile(r"(?<![0-9A-Za-z_:])[23][0-9A-Fa-f]{3}(?::[0-9A-Fa-f]{0,4}){2,7}(?![0-9A-Za-z_])")
# What a line must hold for any of the above to match. Arrow searches for it some thirty times faster than `re` would.
_SUSPECT = "|".join(
    [
        r"[^\s@]@[^\s@]+\.",
        r"[0-9]\.[0-9]+\.[0-9]+\.[0-9]",
        r"[23][0-9A-Fa-f]{3}:[0-9A-Fa-f]*:",
        "(?i:secret_?access_?key)",
    ]
    + [re.sub(r"\{\d+,?\}.*", "{8}", shape) for shape in _KEY_SHAPES]
)


def redacted(text: str) -> str:
    return "\n".join(map(_redacted_line, _PRIVATE_KEY.sub(KEY, text).split("\n")))


def _redacted_line(line: str) -> str:
    line = _AWS_SECRET.sub(rf"\1{KEY}", _KEY.sub(KEY, line))
    line = _EMAIL.sub(lambda match: match[0] if _NOT_EMAIL.search(match[0]) else EMAIL, line)
    return _IPV6.sub(_address, _IPV4.sub(_address, line))


def _address(match: re.Match[str]) -> str:
    spelled = match[0].removesuffix(":") if not match[0].endswith("::") else match[0]
    try:
        address = ipaddress.ip_address(spelled)
    except ValueError:
        return match[0]
    is_version = _BEFORE_A_VERSION.search(match.string[max(0, match.start() - 16) : match.start()])
    if not address.is_global or address.is_multicast or (address.version == 4 and is_version):
        return match[0]
    return (IPV4 if address.version == 4 else IPV6) + match[0][len(spelled) :]


def redacted_texts(texts: pa.LargeStringArray) -> pa.LargeStringArray:
    """`redacted` of each. Python sees only the lines that are suspect."""
    if (holders := to_numpy(pc.match_substring_regex(texts, "PRIVATE KEY"))).any():
        without = [_PRIVATE_KEY.sub(KEY, text) for text in texts.filter(to_arrow(holders)).to_pylist()]
        texts = pc.replace_with_mask(texts, to_arrow(holders), strings(without))
    offsets, data = string_buffers(texts)
    cuts = union_of(offsets, np.flatnonzero(data == ord("\n")) + 1)
    lines = strings_from(cuts, data)
    suspect = pc.match_substring_regex(lines, _SUSPECT)
    if not suspect.true_count:
        return texts
    new = strings([_redacted_line(line) for line in lines.filter(suspect).to_pylist()])
    new_cuts, new_data = string_buffers(pc.replace_with_mask(lines, suspect, new))
    return strings_from(new_cuts[np.searchsorted(cuts, offsets)], new_data)


def redacted_value(value: Any) -> Any:
    """With every string in it redacted, however deep it lies."""
    if isinstance(value, dict):
        return {redacted_value(key): redacted_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(redacted_value, value))
    if isinstance(value, bytes):
        return redacted(value.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    return redacted(value) if isinstance(value, str) else value

"""Language codes in one spelling: ISO 639-1 where there is one, else 639-3."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec

# The codes of CLD2 and of fastText models that ISO has retired, or that name a member of a macrolanguage.
_OTHER_SPELLINGS = {"iw": "he", "jw": "jv", "nb": "no", "nob": "no", "cmn": "zh", "arb": "ar", "pes": "fa", "fil": "tl"}


@cache
def standard_code(spelled: str) -> str:
    """Of such as `en`, `eng`, `zh-Hant` or `eng_Latn`."""
    code = spelled.lower().replace("-", "_").partition("_")[0]
    if len(code) == 3 and code not in _OTHER_SPELLINGS:
        import pycountry

        found = pycountry.languages.get(alpha_3=code) or pycountry.languages.get(bibliographic=code)
        code = getattr(found, "alpha_2", code)
    return _OTHER_SPELLINGS.get(code, code)


def unknown_codes(codes: list[str]) -> Iterator[str]:
    """What is wrong with each that the default detector never gives. Without it, the build names the extra."""
    if not find_spec("pycld2") or not find_spec("pycountry"):
        return
    import pycld2

    names = {
        name.lower(): standard_code(code)
        for name, code in pycld2.LANGUAGES
        if name in pycld2.DETECTED_LANGUAGES and not code.startswith("xx")
    }
    for code in codes:
        if standard_code(code) not in names.values():
            fix = (
                f"the likely fix is `{names[code.lower()]}`"
                if code.lower() in names
                else "use a code such as en, de or zh"
            )
            yield f"{code!r} is no ISO 639 code that the detector knows; {fix}, or give a `language_model`"

"""Chooses an asset's examples among its candidates and, once they are read, words them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest

from corpus_assets.core.manifest import Asset
from corpus_assets.core.output.store import Store
from corpus_assets.report.origins import recorded_row_inputs
from corpus_assets.report.samples.candidates import Candidate, dropped_rows, kept_candidates, rewritten_rows
from corpus_assets.report.samples.marking import excerpt, first_position, with_changes_marked, with_shared_marked
from corpus_assets.report.samples.masking import masked
from corpus_assets.report.samples.reading import SHALLOW_SECONDS, Pick, Reader, files_of
from corpus_assets.report.samples.shapes import DROPPED, KEPT, REWRITTEN, Example, Excerpt, Group, Samples, Spans
from corpus_assets.sources.format import ROWS
from corpus_assets.sources.lookup import input_version

EXAMPLES = 3  # for each reason, unless it has more sources than that
NEAR_DUPLICATES_COMPARED = 9  # of which the least similar is shown, as the one nearest the threshold
ALONE_CHARS, COMPARED_CHARS, SEARCHED_CHARS, VALUE_CHARS, MESSAGE_CHARS = 2000, 20_000, 300_000, 60, 400
SHARED_WORDS = (5, 3)


@dataclass
class _Draft:
    fate: str
    reason: str
    sources: int
    candidates: list[Candidate]  # one of each source before a second of any

    @property
    def shown(self) -> int:
        return max(self.sources, EXAMPLES - (self.fate == KEPT))


def _draft(fate: str, reason: str, by_source: dict[str, list[Candidate]]) -> _Draft:
    def depth(candidate: Candidate) -> float:
        return max(SHALLOW_SECONDS, *(pick.depth for pick in candidate.picks))

    turns = zip_longest(*(sorted(each, key=depth) for each in by_source.values()))
    return _Draft(fate, reason, len(by_source), [each for turn in turns for each in turn if each])


class Drawing:
    """The examples of one version of one asset. It is not given more than `most`."""

    def __init__(self, store: Store, asset: Asset, most: int) -> None:
        self._settings, stats = asset.manifest.fingerprint.settings, asset.manifest.stats
        names = dict.fromkeys([*recorded_row_inputs(asset), *asset.manifest.inputs])
        inputs = [input_version(store, asset, name) for name in names]
        self._drafts, self._most = [], most
        if stats.get("dropped") or stats.get("rows_rewritten"):
            files = files_of([each for each in inputs if each] if inputs else [asset])
            dropped = dropped_rows(asset, files)
            ranked = sorted(dropped, key=lambda reason: -stats["dropped"][reason])
            self._drafts += [_draft(DROPPED, reason, dropped[reason]) for reason in ranked]
            if stats.get("rows_rewritten"):
                self._drafts.append(_draft(REWRITTEN, "", rewritten_rows(asset, files, store.output)))
        if ROWS in asset.manifest.files and (stats.get("dropped") or not inputs):
            self._drafts.append(_draft(KEPT, "", kept_candidates(asset)))

    def choose(self, reader: Reader, *, firsts: bool) -> None:
        """Either the first example of each reason and source, or the further ones."""
        for draft in self._drafts:
            wanted = max(draft.shown, NEAR_DUPLICATES_COMPARED) if draft.reason == "near_duplicate" else draft.shown
            wanted = min(wanted, max(1, self._most // len(self._drafts)))
            start, stop = (0, min(draft.sources, wanted)) if firsts else (draft.sources, wanted)
            for candidate in draft.candidates[start:stop]:
                if not reader.choose(candidate.picks, is_needed=firsts) and firsts and candidate.line:
                    reader.choose([candidate.row], is_needed=True)
                candidate.is_shown = firsts or candidate.row.is_chosen

    def samples(self, reader: Reader) -> Samples:
        shown = [[each for each in draft.candidates if each.is_shown] for draft in self._drafts]
        picks = [pick for own in shown for each in own for pick in each.picks]
        groups = [
            Group(draft.fate, draft.reason, list(self._examples(draft, own, reader)))
            for draft, own in zip(self._drafts, shown, strict=True)
        ]
        is_final = all(reader.can_reach(pick) and (pick.raw is not None or not pick.is_chosen) for pick in picks)
        return Samples(groups, is_final)

    def _examples(self, draft: _Draft, candidates: list[Candidate], reader: Reader) -> Iterator[Example]:
        shown = [(each, _evidence(each)) for each in candidates[: draft.shown]]
        if draft.reason == "near_duplicate":
            shown = self._nearest_first(candidates, draft)
        for each, evidence in shown:
            marked = zip(each.picks, self._marked(draft, each), strict=True)
            sides = [_excerpt(pick, spans, reader) for pick, spans in marked]
            yield Example(sides[0], sides[1] if each.other else None, evidence)

    def _nearest_first(self, candidates: list[Candidate], draft: _Draft) -> list[tuple[Candidate, str]]:
        """The least similar pair, and then the usual examples, each with its similarity."""
        alike = {number: value for number, each in enumerate(candidates) if (value := _similarity(each)) is not None}
        evidence = {number: f"similarity {value:.2f}" for number, value in alike.items()}
        order = list(range(min(draft.shown, len(candidates))))
        if len(alike) > 1:
            nearest, threshold = min(alike, key=lambda number: alike[number]), self._settings["threshold"]
            evidence[nearest] += f": of {len(alike)} compared, the nearest to the threshold of {threshold}"
            order = list(dict.fromkeys([nearest, *order]))
        return [(candidates[number], evidence.get(number, "")) for number in order]

    def _marked(self, draft: _Draft, candidate: Candidate) -> list[Spans]:
        if not candidate.other or any(pick.raw is None for pick in candidate.picks):
            return [excerpt([(masked(pick.text, ALONE_CHARS), False)]) for pick in candidate.picks]
        is_overlap = draft.reason == "contaminated"
        limit = SEARCHED_CHARS if is_overlap or draft.fate == REWRITTEN else COMPARED_CHARS
        one, other = (masked(pick.text, limit) for pick in candidate.picks)
        if draft.fate == REWRITTEN:
            sides = with_changes_marked(one, other)
            focus = min((at for side in sides if (at := first_position(side, marked=True)) is not None), default=0)
            return [excerpt(side, focus) for side in sides]
        sides = with_shared_marked(
            one, other, (self._settings["ngram"], 8, *SHARED_WORDS) if is_overlap else SHARED_WORDS
        )
        if draft.reason != "near_duplicate":
            return [excerpt(side, first_position(side, marked=True)) for side in sides]
        # Near-duplicates share nearly everything, so the place to see is where they first differ.
        focus = min((at for side in sides if (at := first_position(side, marked=False)) is not None), default=0)
        return [excerpt(side, focus) for side in sides]


def _similarity(pair: Candidate) -> float | None:
    """None for rows that were not read, or that are too long to compare in plain Python."""
    from corpus_assets.curation.text.reference import Said, jaccard

    if not pair.other or not all(pick.raw and len(pick.raw) <= COMPARED_CHARS for pick in pair.picks):
        return None
    return jaccard(*(Said(pick.raw or "", pick.is_conversation) for pick in pair.picks))


def _evidence(candidate: Candidate) -> str:
    line = candidate.line or {}
    if message := line.get("message"):
        return masked(message, MESSAGE_CHARS)
    if (value := line.get("value")) is None:
        return ""
    try:
        return f"value: {float(value):.6g}" if "." in value else f"value: {int(value):,}"
    except ValueError:  # The ledger cuts a long value short, perhaps inside an address, so its end is not shown.
        shown = masked(value, MESSAGE_CHARS)
        return f"value: {shown[:VALUE_CHARS]}{'…' if len(shown) > VALUE_CHARS else ''}"


def _excerpt(pick: Pick, spans: Spans, reader: Reader) -> Excerpt:
    file = pick.place.file
    place = f"{file.source}: {file.name} row {pick.place.row}"
    if pick.raw is not None:
        return Excerpt(place, spans) if pick.raw.strip() else Excerpt(place, note="It has no text.")
    if not reader.can_reach(pick):
        return Excerpt(place, note="Its file is remote. The next build reads it.")
    if pick.is_chosen:
        return Excerpt(place, note="Its file has changed or could not be read.")
    return Excerpt(place, note="It lies too far into its file to be read for this page.")

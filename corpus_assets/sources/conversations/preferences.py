"""What only a preference pack reads of a row: its rejected answer, and a label that is true."""

from __future__ import annotations

from corpus_assets.sources.conversations import BadRow, Conversation
from corpus_assets.sources.conversations.additions import BOOLEANS
from corpus_assets.sources.conversations.cells import Cells
from corpus_assets.sources.conversations.rows import to_conversation

# These say something of the chosen answer alone.
_OF_THE_CHOSEN = ("chosen", "think", "label", "loss_flag")


def to_preference(cells: Cells) -> Conversation | None:
    """The conversation, with `label` if the row has one, and the turns of the worse conversation as `rejected`."""
    before, roles = dict(cells.left), cells.roles
    rejected = [name for name, value in cells.of("rejected") if isinstance(value, str | list | dict)]
    if (conversation := to_conversation(cells)) is None:
        return None
    if any(str(before.get(name)).strip().lower() in BOOLEANS for name in roles.get("label", ())):
        conversation.setdefault("label", True)
    if rejected:
        # The row is read once more, with its rejected answer in the place of the chosen one.
        others = {role: names for role, names in roles.items() if role not in (*_OF_THE_CHOSEN, "rejected")}
        try:
            worse = to_conversation(Cells(before, others | {"chosen": rejected}, (*cells.named, "chosen"), cells.typed))
        except (BadRow, RecursionError) as error:  # The scan has passed this row, as it reads the chosen side alone.
            return conversation | {"problem": f"its rejected answer cannot be read: {error}"}
        conversation["rejected"] = worse["messages"] if worse else []
    return conversation

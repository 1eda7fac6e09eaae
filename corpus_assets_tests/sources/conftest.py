import pytest

from corpus_assets.sources.formats import base, delimited


@pytest.fixture
def small_pieces(monkeypatch):
    """Makes a file of a few kilobytes meet every cut and parser that a file of gigabytes does."""
    sizes = {"PIECE": 1500, "SKIPPING": 3000, "BLOCK": 500, "SURVEY": 200}
    for name, size in sizes.items():
        monkeypatch.setattr(base, f"{name}_BYTES", size)
    monkeypatch.setattr(delimited, "ARROW_WORTHY_BYTES", 1)

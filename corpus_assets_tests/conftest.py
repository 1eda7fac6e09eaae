from pkgutil import resolve_name

import pytest
from hypothesis import settings

from corpus_assets.core.parallel.workers import Workers
from corpus_assets.kinds import KINDS
from corpus_assets.sources.formats import base, delimited
from corpus_assets_tests.project import Project

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture(autouse=True, scope="session")
def stages_are_imported():
    """A module first imported while a test has patched a constant would keep that value for all later tests."""
    for settings_class in KINDS.values():
        resolve_name(settings_class.stage)
        resolve_name(settings_class.checks)


@pytest.fixture(autouse=True, scope="session")
def no_outside_dagster_home():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("DAGSTER_HOME", raising=False)
        yield


@pytest.fixture
def small_pieces(monkeypatch):
    """Makes a file of a few kilobytes meet every cut and parser that a file of gigabytes does."""
    sizes = {"PIECE": 1500, "SKIPPING": 3000, "BLOCK": 500, "SURVEY": 200}
    for name, size in sizes.items():
        monkeypatch.setattr(base, f"{name}_BYTES", size)
    monkeypatch.setattr(delimited, "ARROW_WORTHY_BYTES", 1)


@pytest.fixture(scope="session")
def workers(tmp_path_factory):
    """They run every task in this process."""
    folder = tmp_path_factory.mktemp("workers")
    return Workers(1, [folder], Project(folder))

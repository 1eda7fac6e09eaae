from distributed import LocalCluster

from corpus_assets.banks import encoding
from corpus_assets.banks.reader import FeatureBank
from corpus_assets_tests.banks.samples import bank_project, least_cosine, plain_loop


def test_encoding_runs_as_dask_tasks(project, model, monkeypatch):
    monkeypatch.setattr(encoding, "TASK_TEXTS", 16)
    texts = bank_project(project, model, count=60)
    project.edit("merged", kind="merged_bank", banks=["bank"])
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with LocalCluster(n_workers=1, threads_per_worker=2, processes=False, **options) as cluster:
        recipe = project.path.read_text().replace("workers: 1", f"workers: {cluster.scheduler_address}")
        project.write("recipe.yaml", recipe)
        assert project.build()["bank"].work["rows_encoded"] == 60
    assert len(list(project.output.glob(".kept/bank/*/*.rows"))) == 4  # a journal for each task
    assert least_cosine(FeatureBank(project.output / "merged").lookup(texts), plain_loop(model, texts)) > 0.99999

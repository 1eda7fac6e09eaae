"""A build whose process dies, with no cleaning up, at its n-th rename, link or removal."""

import multiprocessing
import os
from itertools import count


def build_and_die(project, point, **options):
    # A plain fork would inherit thread pools without their threads.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["corpus_assets_tests.project", "corpus_assets.exports.build", "corpus_assets.tokenizer.training.bpe"]
    )
    process = context.Process(target=_run, args=(project, point, options))
    process.start()
    process.join(60)
    assert process.exitcode in (0, 9)


def _run(project, point, options):
    calls = count()

    def dying(call):
        return lambda *given, **named: call(*given, **named) if next(calls) < point else os._exit(9)

    for name in ("rename", "replace", "link", "unlink"):
        setattr(os, name, dying(getattr(os, name)))
    project.attempt(**options)

"""The `verify` job. It is made of ops: the UI's button for a job of assets would run none of its checks."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from corpus_assets.core.checks import checks_of
from corpus_assets.core.markdown import printable
from corpus_assets.core.settings import Recipe
from corpus_assets.orchestration.metadata import check_fields
from corpus_assets.orchestration.run import REPORT, RUN, Run, run_resource

VERIFY_JOB = "verify"
_NO_RESULT = dg.Out(dg.Nothing, is_required=False)


def verify_job(recipe: Recipe) -> dg.JobDefinition:
    @dg.job(
        name=VERIFY_JOB,
        description="Rereads every byte, and reruns every check.",
        resource_defs={RUN: run_resource(recipe, None)},
    )
    def job() -> None:
        for name in recipe.assets:
            _verify_op(recipe, name)()
        _report_op()

    return job


def _verify_op(recipe: Recipe, name: str) -> dg.OpDefinition:
    declared = {check.name for check in checks_of(recipe.assets[name])}

    @dg.op(name=f"{name}_verify", out=_NO_RESULT, required_resource_keys={RUN})
    def verify(context: dg.OpExecutionContext) -> Iterator[Any]:
        run: Run = getattr(context.resources, RUN)
        outcome = run.engine.verify(name)
        for check, result in outcome.checks.items():
            if check in declared:
                yield dg.AssetCheckEvaluation(**check_fields(name, check, result))
            else:
                context.log.warning(printable(result.message))
        if outcome.error:
            raise dg.Failure(printable(outcome.error), allow_retries=False)

    return verify


# A dependency on the other ops would keep it from running after a failure. The lowest priority puts it last.
@dg.op(name="verification_report", tags={"dagster/priority": -1}, required_resource_keys={RUN})
def _report_op(context: dg.OpExecutionContext) -> None:
    run: Run = getattr(context.resources, RUN)
    context.log_event(dg.AssetMaterialization(REPORT, metadata=run.report()))

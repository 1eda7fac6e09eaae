"""The `verify` job. It is made of ops: the UI's button for a job of assets would run none of its checks."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from corpus_assets.core.markdown import printable
from corpus_assets.core.settings import Recipe
from corpus_assets.orchestration.failure import Failure
from corpus_assets.orchestration.run import RUN, Run, report_events, run_resource
from corpus_assets.orchestration.verdicts import check_fields, verdicts_of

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
    @dg.op(name=f"{name}_verify", out=_NO_RESULT, required_resource_keys={RUN})
    def verify(context: dg.OpExecutionContext) -> Iterator[Any]:
        run: Run = getattr(context.resources, RUN)
        outcome = run.engine.verify(name)
        verdicts = verdicts_of(recipe.assets[name], outcome)
        for check, result in verdicts.items():
            yield dg.AssetCheckEvaluation(**check_fields(name, check, result))
        for check in outcome.checks.keys() - verdicts.keys():
            context.log.warning(printable(outcome.checks[check].message))
        if outcome.error:
            raise Failure(outcome.error)

    return verify


# A dependency on the other ops would keep it from running after a failure. The lowest priority puts it last.
@dg.op(name="verification_report", out=_NO_RESULT, tags={"dagster/priority": -1}, required_resource_keys={RUN})
def _report_op(context: dg.OpExecutionContext) -> Iterator[Any]:
    run: Run = getattr(context.resources, RUN)
    yield from report_events(run.report())

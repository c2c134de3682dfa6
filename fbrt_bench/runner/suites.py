"""From suites to stored results: plan, find the missing jobs, and have an executor do them."""

import signal
from collections.abc import Sequence

from fbrt_bench import stopping
from fbrt_bench.data.cache import require_room
from fbrt_bench.data.locate import how_to_get
from fbrt_bench.runner.plan import Plan, Target
from fbrt_bench.runner.scheduler import Scheduler, link
from fbrt_bench.spec.execution import ExecutionOptions
from fbrt_bench.spec.failure import JobFailure
from fbrt_bench.store import job_status
from fbrt_bench.store.folder import Store
from fbrt_bench.store.records import ManifestEntry


def run_plans(
    plans: Sequence[Plan], options: ExecutionOptions, *, force: bool = False
) -> tuple[list[dict[Target, ManifestEntry]], list[JobFailure]]:
    """Do whatever the store lacks. Return each plan's entries, and what could not be done."""
    context, inputs = plans[0].context, plans[0].inputs
    targets = [t for plan in plans for t in plan.targets if not plan.lacks_data(t)]
    inputs.dependencies.save(context.store)
    scheduler = Scheduler(targets, context, force=force)
    # A remembered device may settle that nothing is to do, but never labels new work.
    if scheduler.waiting and options.executor == "local":
        device = inputs.device(options.devices, afresh=True)
        if device != context.device:
            return run_plans([plan.on(device) for plan in plans], options, force=force)
    for note in dict.fromkeys(note for plan in plans for note in plan.notes()):
        inputs.display.log(note)
    for job in scheduler.waiting.values():
        job.check(context)
    require_room({images for job in scheduler.waiting.values() for images in job.images()})
    if options.executor == "slurm":
        from fbrt_bench.runner.executors.slurm import run_on_slurm

        context = run_on_slurm(scheduler, inputs, options)
    elif scheduler.waiting:
        from fbrt_bench.runner.executors.local import run_locally

        with stopping.handling([signal.SIGTERM], stopping.stop):
            run_locally(scheduler, inputs, options)
    entries = dict(link(targets, context))
    failed = {(name, failure.measure) for failure in scheduler.failures for name in failure.rows}
    undone = (
        t for t in targets if t not in entries and (t.row.variant.name, t.measure) not in failed
    )
    failures = [*scheduler.failures, *(_unfinished(target, context.store) for target in undone)]
    failures += [failure for plan in plans for failure in _not_tried(plan)]
    return [{t: entries[t] for t in plan.targets if t in entries} for plan in plans], failures


def _unfinished(target: Target, store: Store) -> JobFailure:
    """Return the failure of a target that another process, such as a Slurm job, did not finish."""
    status, about = (
        job_status.read(target.status_paths[0]),
        ([target.row.variant.name], target.measure),
    )
    if status and status.failure and status.log:
        message = f"{target.job.label} failed: {status.failure}."
        return JobFailure(*about, message, True, store.root / status.log)
    advice = f"Run it again. Slurm's logs, if it ran there, are in {store.root / 'slurm'}."
    return JobFailure(*about, f"{target.job.label} did not finish. {advice}", True)


def _not_tried(plan: Plan) -> list[JobFailure]:
    failures = [
        JobFailure([name], measure, f"{name} cannot be measured. {advice}", failed=False)
        for name, advice in plan.unavailable.items()
        for measure in plan.measures
    ]
    for target in filter(plan.lacks_data, plan.targets):
        message = f"{target.measure.capitalize()} cannot be measured. {how_to_get(plan.dataset)}"
        failures.append(
            JobFailure([target.row.variant.name], target.measure, message, failed=False)
        )
    return failures

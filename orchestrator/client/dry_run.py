"""The job file that a draft would get."""

from msgspec.structs import replace

from orchestrator.backends.registry import open_backend
from orchestrator.client.intake import Draft
from orchestrator.core.job import FRESH, Member, Travel
from orchestrator.engine import jobfile, packs
from orchestrator.engine.submit import new_token
from orchestrator.inputs.profile_mapping import with_profile


def job_file(draft: Draft) -> str:
    """Of the first launch, with ID for what is not decided yet. A packed sweep's has its allocations' directives."""
    recipe, profile = draft.recipe, draft.recipe.profile
    root = profile.remote_root or profile.workspace_root or "/ORCH_HOME/work"
    job = replace(draft.job, workspace=f"{root}/ID")
    backend = open_backend(replace(profile, remote_root=None), draft.environment.inherited, "")  # a mirror needs a home
    resources, mapped = with_profile(recipe.resources, profile)
    backend.check(resources)
    size = min(job.size, packs.ROUND if recipe.packing else profile.max_array if backend.traits.own_index else 1)
    launch = jobfile.Launch(
        token=new_token(job.name),
        travel=Travel.PACKED if recipe.packing else Travel.ARRAY if size > 1 else Travel.ALONE,
        directory=job.workspace,
        work_root=root,
        recipe=recipe,
        resources=resources,
        mapped=mapped,
        environment=draft.environment,
        members=[Member(job, 0, size, FRESH, draft.rows.__getitem__)],
    )
    header = ""
    if recipe.packing:
        _, lanes, time_s = packs.shape(backend, recipe, resources, size)
        launch = replace(launch, lanes=lanes, pack_time_s=time_s)
        allocation = with_profile(packs.allocation_resources(recipe.resources, lanes, time_s), profile)[0]
        header = backend.header(replace(jobfile.request_for(launch, backend), resources=allocation, size=1))
    throttle = recipe.max_running if backend.traits.throttles else None
    script = next(iter(jobfile.render(launch, backend, jobfile.request_for(launch, backend, throttle)).values()))
    return script.replace("\n", f"\n{header}", 1)

"""What a back end's profile adds to a job's resources: defaults, and directives for its constraints."""

from msgspec.structs import replace

from orchestrator.core.errors import OrchError, UsageError
from orchestrator.core.profile import Profile
from orchestrator.core.resources import Resources
from orchestrator.inputs.constraint_names import Constraint, constraint_named


def with_profile(resources: Resources, profile: Profile) -> tuple[Resources, frozenset[str]]:
    """`resources` with the profile's defaults and mapping, and the DIRECTIVE_KEYS that the mapping expressed."""
    resources = replace(
        resources,
        queue=resources.queue or profile.queue,
        account=resources.account or profile.account,
        qos=resources.qos or profile.qos,
    )
    try:
        mapped = _mapped_directives(resources, profile)
    except UsageError as error:
        raise OrchError(f"backends.{profile.name}.constraints: {error}") from None
    return replace(
        resources,
        directives=(*profile.directives, *mapped.values(), *resources.directives),
        omit=tuple(dict.fromkeys((*profile.omit, *resources.omit, *mapped))),
    ), frozenset(mapped)


def _mapped_directives(resources: Resources, profile: Profile) -> dict[str, str]:
    directives = {}
    seen = set()
    for name, template in profile.constraints.items():
        constraint = constraint_named(name)
        if constraint.key in seen:
            raise UsageError(f"{constraint.name} is mapped twice.")
        seen.add(constraint.key)
        if "{value}" not in template:
            raise UsageError(f"the directive for {constraint.name} has no {{value}} in it.")
        value = _value(resources, constraint)
        if value and constraint.key not in resources.omit:
            # Names can come by doors other than -r, so they are checked here too.
            word = constraint.parse(value) if isinstance(value, str) else value
            directives[constraint.key] = template.replace("{value}", str(word))
    options = [text.partition("=")[0] for text in directives.values() if text.startswith("--")]
    for option in options:
        if options.count(option) > 1:
            raise UsageError(f"two of this job's constraints map to {option}, and the scheduler would keep only one.")
    return directives


def _value(resources: Resources, constraint: Constraint) -> int | str | None:
    if constraint.key == "mem":
        return resources.node_memory_mib
    if constraint.key == "cpus":
        return resources.cpus and resources.cpus_per_node
    if constraint.key == "tasks":
        return (resources.tasks or resources.nodes) and resources.process_count * (resources.cpus or 1)
    value: int | str | None = getattr(resources, constraint.field)
    return value

"""`planfleet export`: traces a stored policy, checks the result, and only then writes it."""

from collections.abc import Sequence
from pathlib import Path

from planfleet.actors.keywords import decoded, plain
from planfleet.commands.export.check import check
from planfleet.commands.export.graph import Decide
from planfleet.commands.export.tracing import trace
from planfleet.common import teams
from planfleet.common.errors import InputError, require_extra
from planfleet.common.protocols import Compute
from planfleet.deploy.console.notices import showing_notices
from planfleet.deploy.settings.sources import Setting
from planfleet.deploy.startup import trained
from planfleet.deploy.store.files import check_writable, write_atomically, writing_to


@showing_notices()
def export(
    path: Path,
    out: Path,
    overrides: Sequence[Setting] = (),
    which: str | None = None,
    agent: str | None = None,
) -> str:
    """Returns what to tell the user."""
    if out.suffix.lower() != ".onnx":
        raise InputError(f"{out} must name an .onnx file: planfleet export PATH OUT.onnx")
    check_writable(out)
    require_extra("export", "Exporting", "onnx", "onnxscript", "onnxruntime")
    stored, config = trained.for_acting(path, overrides, "export", which)
    if stored.spec.team is not None:
        stored = stored._replace(spec=teams.alone(stored.spec, agent))
    elif agent is not None:
        raise InputError(f"agent={agent} has no effect: {path} is not the policy of a team.")
    controller = trained.controller(stored, config, Compute())
    method, spec = config.method, stored.spec.unprivileged()
    of_env = {"kwargs", "obs", "max_steps", *["wrappers"] * bool(config.env.wrappers)}
    of_env |= {"max_action_change"} if spec.max_action_change else set()
    facts = {
        "task": config.task,
        "env": plain(decoded(config.env.model_dump(include=of_env))),
        "action_repeat": config.env.action_repeat,
        "control_seconds": spec.control_seconds,
        "episode_steps": spec.episode_steps,
        "frame_stack": spec.frame_stack,
        "algorithm": config.algorithm,
        "settings": method.model_dump(include=set(method.acting_keys), mode="json"),
    }
    model, ports = trace(Decide(controller, spec), facts)
    agreeing, tried = check(model, controller, spec)
    with writing_to(out):
        write_atomically(out, model)

    width = max(len(port.name) for port in ports)
    lines = [
        f"  {port.name:{width}}  {port.dtype} [{', '.join(map(str, ('batch', *port.shape)))}]"
        for port in ports
    ]
    verdict = f"Under onnxruntime it agrees with the agent in {agreeing} of {tried} decisions"
    verdict += "." if agreeing == tried else "; rounding can turn a near tie between plans."
    return "\n".join([f"Wrote {out} ({len(model) / 1e6:.1f} MB). {verdict}", *lines])

"""Pictures a second on one core, beside dm_control's own `physics.render` with its defaults.

python benchmarks/rendering.py [--tasks cartpole-balance walker-walk] [--set env.image_size=84]
"""

import statistics

import workloads
from harness import arguments, show, spread

from planfleet.actors.envs.tasks import Task


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--tasks", nargs="+", default=["cartpole-balance", "walker-walk"])
    args = parser.parse_args()

    rates, lines = {}, []
    for name in args.tasks:
        config = workloads.settings([f"task={name}", "env.obs=pixels", *args.settings]).env
        ours, plain = (Task.find(name, config).build(0) for _ in range(2))
        ours.reset(seed=0)
        plain.reset(seed=0)
        physics, size = plain._env.physics, config.image_size
        del physics._make_rendering_contexts
        calls = {
            "planfleet": ours.render,
            "dm_control": lambda physics=physics, size=size: physics.render(size, size, 0),
        }
        found = {}
        for form, call in calls.items():  # Not in turn: dm_control does not restore its context.
            times = workloads.race({form: workloads.warmed(call)}, rounds=5, seconds=1)[form]
            found[form] = [1 / seconds for seconds in times]
        rates[name] = found
        fast, slow = map(statistics.median, found.values())
        lines.append(
            f"{name}, {size} × {size}: {spread(found['planfleet'])} frames/s; "
            f"dm_control {spread(found['dm_control'])}; {fast / slow:.1f} times as fast"
        )
    show({"frames_per_second": rates}, lines, args.json)


if __name__ == "__main__":
    main()

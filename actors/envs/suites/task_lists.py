"""TD-MPC2's lists of tasks. A task's place is its row in the authors' tables of embeddings."""

import gymnasium as gym

_CONTROL = """
    walker-stand walker-walk walker-run cheetah-run reacher-easy
    reacher-hard acrobot-swingup pendulum-swingup cartpole-balance cartpole-balance-sparse
    cartpole-swingup cartpole-swingup-sparse cup-catch finger-spin finger-turn-easy
    finger-turn-hard fish-swim hopper-stand hopper-hop walker-walk-backwards
    walker-run-backwards cheetah-run-backwards cheetah-run-front cheetah-run-back cheetah-jump
    hopper-hop-backwards reacher-three-easy reacher-three-hard cup-spin pendulum-spin
"""
_META_WORLD = """
    assembly basketball button-press-topdown button-press-topdown-wall button-press
    button-press-wall coffee-button coffee-pull coffee-push dial-turn
    disassemble door-open door-close drawer-close drawer-open
    faucet-open faucet-close hammer handle-press-side handle-press
    handle-pull-side handle-pull lever-pull peg-insert-side peg-unplug-side
    pick-out-of-hole pick-place pick-place-wall plate-slide plate-slide-side
    plate-slide-back plate-slide-back-side push-back push push-wall
    reach reach-wall shelf-place soccer stick-push
    stick-pull sweep-into sweep window-open window-close
    bin-picking box-close door-lock door-unlock hand-insert
"""
LISTS = {"mt30": _CONTROL.split()}
LISTS["mt80"] = [*LISTS["mt30"], *(f"mw-{name}" for name in _META_WORLD.split())]


def expanded(names: list[str]) -> list[str]:
    """A Gymnasium id wins over a list of the same name."""
    return [
        task
        for name in names
        for task in ([name] if name in gym.registry else LISTS.get(name, [name]))
    ]


def label(names: list[str]) -> str:
    """As the command line takes them."""
    return next((name for name, tasks in LISTS.items() if tasks == names), ",".join(names))

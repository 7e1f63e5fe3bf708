"""The 11 tasks that Hansen, Su and Wang (2024) added to dm_control's suite, for their mt30.

Each is a task of the suite with another reward or, for the reachers, another arm.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

_ANYWHERE_SHARE = 0.1
"""Of cup-spin's episodes. The others start with the ball in the cup."""
_FLOORS = {"walker": ("floor", 500), "cheetah": ("ground", 200)}
"""Half-lengths that keep a robot which goes backwards in the picture."""


def _unit(x: float) -> float:
    return min(max(float(x), 0.0), 1.0)


def _tall(height: float) -> float:
    return 0.1 ** ((max(1.2 - height, 0) / 0.6) ** 2)


def _speed(physics: Any) -> float:
    return physics.named.data.sensordata["torso_subtreelinvel"][0]


def _height(physics: Any, body: str) -> float:
    return physics.named.data.xpos[body, "z"]


def _walker_backwards(goal_speed: float, physics: Any) -> float:
    standing = (3 * _tall(_height(physics, "torso")) + (1 + physics.torso_upright()) / 2) / 4
    return standing * (5 * _unit(-_speed(physics) / goal_speed) + 1) / 6


def _cheetah_backwards(physics: Any) -> float:
    return _unit(-_speed(physics) / 8)


def _cheetah_on_one_leg(raised_foot: str, physics: Any) -> float:
    raised = (3 * _tall(_height(physics, raised_foot)) + 2 * _tall(_height(physics, "torso"))) / 5
    return raised * (5 * _unit(_speed(physics) / 6) + 1) / 6


def _cheetah_jump(physics: Any) -> float:
    torso, still = _height(physics, "torso"), _unit(2 - 2 * abs(_speed(physics)))
    lifts = [_tall((torso + _height(physics, foot)) / 2) for foot in ("bfoot", "ffoot")]
    return (5 * sum(lifts) / 2 + still) / 6


def _hopper_backwards(physics: Any) -> float:
    return float(0.6 <= physics.height() <= 2) * _unit(-_speed(physics))


def _cup_spin(physics: Any) -> float:
    velocity = physics.named.data.qvel[["ball_x", "ball_z"]]
    away, speed = np.hypot(*physics.ball_to_target()), np.hypot(*velocity)
    return (1 - physics.in_target()) * (_unit(away / 0.5) + 2 * _unit(speed / 6)) / 3


def _pendulum_spin(physics: Any) -> float:
    return _unit(abs(physics.named.data.qvel["hinge"][0]) / 9)


class ExtraTask(NamedTuple):
    """A task of the suite, and what takes the place of its reward."""

    domain: str
    base: str
    reward: Callable[[Any], float] | None = None


TASKS = {
    "walker-walk-backwards": ExtraTask("walker", "walk", partial(_walker_backwards, 1)),
    "walker-run-backwards": ExtraTask("walker", "run", partial(_walker_backwards, 8)),
    "cheetah-run-backwards": ExtraTask("cheetah", "run", _cheetah_backwards),
    "cheetah-run-front": ExtraTask("cheetah", "run", partial(_cheetah_on_one_leg, "bfoot")),
    "cheetah-run-back": ExtraTask("cheetah", "run", partial(_cheetah_on_one_leg, "ffoot")),
    "cheetah-jump": ExtraTask("cheetah", "run", _cheetah_jump),
    "hopper-hop-backwards": ExtraTask("hopper", "hop", _hopper_backwards),
    "reacher-three-easy": ExtraTask("reacher", "easy"),
    "reacher-three-hard": ExtraTask("reacher", "hard"),
    "cup-spin": ExtraTask("ball_in_cup", "catch", _cup_spin),
    "pendulum-spin": ExtraTask("pendulum", "swingup", _pendulum_spin),
}


def change(env: Any, extra: ExtraTask, suite: Any) -> None:
    """Makes that task of its base task's environment."""
    task, physics = env.task, env.physics
    if extra.reward is not None:
        task.get_reward = extra.reward
    if extra.domain == "reacher":
        model, assets = suite.reacher.get_model_and_assets()
        physics.reload_from_xml_string(_with_three_links(model), assets)
    elif extra.domain == "ball_in_cup":
        task.initialize_episode = partial(_start_in_the_cup, task.initialize_episode, task.random)
    elif extra.domain in _FLOORS:
        floor, half_length = _FLOORS[extra.domain]
        physics.named.model.geom_size[floor, 0] = half_length


def _start_in_the_cup(start: Callable[[Any], None], random: Any, physics: Any) -> None:
    anywhere = random.uniform() < _ANYWHERE_SHARE
    start(physics)
    while not anywhere and not physics.in_target():
        start(physics)


def _with_three_links(model: bytes) -> str:
    """The suite's arm, shortened, with one more link before its hand."""
    root = ElementTree.fromstring(model)
    named = {(own.tag, own.get("name")): own for own in root.iter()}
    first, hand, limits = named["body", "arm"], named["body", "hand"], {"range": "-80 80"}
    first.set("name", "arm0")
    named["geom", "arm"].attrib |= {"name": "arm0", "fromto": "0 0 0 0.09 0 0"}
    named["joint", "shoulder"].set("name", "shoulder0")
    named["joint", "wrist"].attrib |= limits
    second = ElementTree.SubElement(first, "body", name="arm1")
    ElementTree.SubElement(second, "geom", named["geom", "arm"].attrib | {"name": "arm1"})
    ElementTree.SubElement(second, "joint", limits, name="shoulder1", limited="true")
    first.remove(hand)
    second.append(hand)
    for body in (second, hand, named["body", "finger"]):
        body.set("pos", "0.09 0 0")
    named["actuator", None][:] = [
        ElementTree.Element("motor", name=joint, joint=joint)
        for joint in ("shoulder0", "shoulder1", "wrist")
    ]
    return ElementTree.tostring(root, "unicode")

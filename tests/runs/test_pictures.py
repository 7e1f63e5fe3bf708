"""Rendered observations and videos, with real MuJoCo and real event files."""

import io
import json
from pathlib import Path

import imageio.v3
import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import planfleet
from planfleet.actors.rendering import back_ends
from planfleet.actors.rendering.pictures import take_picture
from planfleet.commands.evaluate import evaluate
from tests.actors.envs.test_tasks import started, step
from tests.envs import EPISODE, TIME, Painted
from tests.runs import commands
from tests.runs.test_any_space import train


def test_a_loaded_pixel_policy_builds_an_environment_with_the_pictures_that_it_saw():
    env = {"obs": "pixels", "image_size": 32, "action_repeat": 5, "max_steps": 3}
    quick = {"runtime": "inline", "preset": "tiny", "steps": 4, "eval.episodes": 0}
    agent = planfleet.load(planfleet.train(task="cartpole-swingup", env=env, **quick).dir)
    (spec, envs), own = started("cartpole-swingup", seeds=[1], **env), agent.make_env()
    obs, _ = own.reset(seed=1)
    assert own.action_space.contains(agent.act(obs))
    for _ in range(3):
        outcome, (obs, reward, _, truncated, _) = step(spec, envs, 1.0), own.step(np.ones(1))
        np.testing.assert_array_equal(obs, outcome.obs["state"][0])
        assert (reward, truncated) == (pytest.approx(outcome.reward[0]), outcome.truncated[0])
    assert truncated
    own.close()
    envs.close()


def videos(folder):
    reader = EventAccumulator(str(folder)).Reload()
    found = reader.Images("eval/video") if reader.Tags()["images"] else []
    return [(event.step, Image.open(io.BytesIO(event.encoded_image_string))) for event in found]


@pytest.mark.parametrize("name", ["cartpole-swingup", "InvertedPendulum-v5", "Pendulum-v1"])
def test_a_rendered_picture_shows_its_own_environment_and_follows_it(name):
    spec, envs = started(name, seeds=[1, 2], obs="both", image_size=48, action_repeat=10)
    again = started(name, seeds=[2], obs="pixels", image_size=48, action_repeat=10)[1]
    before = envs.obs["pixels"]
    after = step(spec, envs, 1.0).obs["pixels"]
    assert (before.shape, before.dtype) == ((2, 48, 48, 3), np.uint8)
    assert (after != before).any((1, 2, 3)).all()
    assert (again.obs["state"][0] == before[1]).all()
    envs.close()
    again.close()


def test_gymnasiums_robot_stays_in_view_also_after_another_copy_is_closed():
    _, envs = started("HalfCheetah-v5", seeds=[1], obs="pixels")
    started("HalfCheetah-v5", seeds=[1], obs="pixels")[1].close()
    env = envs._envs.envs[0]._env.unwrapped
    env.set_state(env.data.qpos + 20 * (np.arange(9) == 0), env.data.qvel)
    red, _, blue = np.moveaxis(take_picture(env).astype(int), -1, 0)
    assert (red > blue + 30).sum() > 20
    envs.close()


def test_only_the_last_frame_of_a_step_is_rendered_and_a_state_run_renders_none(monkeypatch):
    monkeypatch.setattr(Painted, "pictures", 0)
    run = train(task="tests.envs:Painted", eval={"episodes": 1})
    assert (Painted.pictures, videos(run.dir)) == (0, [])

    env = {"obs": "both", "action_repeat": 3, "image_size": 16, "kwargs": {"lengths": [30]}}
    run = train(task="tests.envs:Painted", env=env)
    assert Painted.pictures == 2 + 20 + 3  # The check before the run, the steps, and the resets.
    assert "frame_stack: 3" in (run.dir / "config.yaml").read_text()
    with pytest.raises(planfleet.InputError, match=r"env\.camera cannot change"):
        planfleet.resume(run.dir, steps=40, env={"camera": 1})
    for episode in planfleet.read_episodes(run.dir):
        obs = episode["obs"]
        assert (obs["pixels"][:, 7, 7, :2] == obs["state"][:, [EPISODE, TIME]]).all()


def test_the_first_evaluation_episode_is_a_video_in_tensorboard():
    run = train(task="examples.brake:Brake", eval={"episodes": 2})
    [(steps, video)] = videos(run.dir)
    assert (steps, video.format, video.size, video.n_frames) == (20, "GIF", (32, 32), 20)
    assert not videos(train(task="examples.brake:Brake", eval={"episodes": 1, "video": False}).dir)


def test_a_state_run_is_filmed_on_request_and_eval_saves_an_mp4():
    evaluation = {"episodes": 2, "video": True}
    run = train(task="cartpole-swingup", env={"max_steps": 12}, eval=evaluation)
    assert videos(run.dir)[0][1].size == (256, 256)
    done = commands.planfleet("eval", run.dir, "video=é 1.mp4", "--json")
    assert json.loads(done.stdout)["lengths"] == [12, 12], done.stderr
    frames = imageio.v3.imread(Path("é 1.mp4"), plugin="FFMPEG")
    assert frames.shape == (12, 256, 256, 3)
    assert imageio.v3.immeta(Path("é 1.mp4"), plugin="FFMPEG")["fps"] == 50
    assert frames.std() > 20


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"task": "tests.envs:Constant", "env.obs": "pixels"}, "could not be rendered"),
        ({"task": "tests.envs:Constant", "eval": {"video": True}}, "could not be rendered"),
        ({"task": "cup-catch", "env.obs": "pixels", "env.camera": "top"}, "0 or cam0"),
        ({"task": "Hopper-v5", "env.obs": "pixels", "env.camera": "trak"}, "0 or track"),
        ({"task": "Pendulum-v1", "env.obs": "pixels", "env.camera": 1}, "chooses its own view"),
        ({"task": "cup-catch", "env.image_size": 32}, "no effect with env.obs=state"),
    ],
)
def test_a_picture_that_cannot_be_taken_is_refused_before_the_run(given, message):
    with pytest.raises(planfleet.InputError, match=message):
        train(**given)


def test_without_a_back_end_that_works_the_error_says_what_to_install(monkeypatch):
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    monkeypatch.setattr(back_ends, "_CANDIDATES", ["absent"])
    with pytest.raises(planfleet.InputError, match=r"MUJOCO_GL=absent.*apt install libegl1"):
        back_ends.prepare.__wrapped__()
    monkeypatch.setattr(back_ends, "_CANDIDATES", ["absent", "egl"])
    assert back_ends.working_back_end() == "egl"


@pytest.mark.parametrize(
    ("file", "message"), [("film.avi", ".mp4 or a .gif"), ("absent/film.mp4", "cannot be written")]
)
def test_a_video_that_cannot_be_saved_is_refused_before_any_episode(file, message):
    with pytest.raises(planfleet.InputError, match=message):
        evaluate(Path("no run"), [], Path(file))

from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from planfleet import InputError
from planfleet.algorithms.tdmpc2.algorithm import TDMPC2
from planfleet.deploy.settings.render import render
from planfleet.deploy.settings.resolve import resolve
from planfleet.deploy.settings.sources import from_command_line, from_mapping
from tests.fakes import make_spec

CLEAN = """\
task: Pendulum-v1
steps: 1000000
env:
  subprocess: true
  kwargs:
    g: 0.001
tdmpc2:
  lr: 0.0003
"""


def read(*words, file=None, **context):
    if file is not None:
        path = Path("mes réglages = 1.yaml")
        path.write_bytes(file if isinstance(file, bytes) else file.encode())
        words = (str(path), *words)
    return resolve(from_command_line(words), **context)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-16"),
        CLEAN.replace(" ", "\xa0"),
        CLEAN.replace("0.0003", "3e-4").replace("0.001", "1e-3"),
        *(
            CLEAN.replace("1000000", n)
            for n in ("1e6", "1_000_000", "1000k", "1M", "'1000000'", "01000000")
        ),
        *(CLEAN.replace("true", word) for word in ("True", "yes")),
        CLEAN.replace("tdmpc2:\n  lr", "tdmpc2.lr") + "eval:\n",
    ],
)
def test_other_spellings_of_a_file_mean_the_same(text):
    assert read(file=text) == read(file=CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "steps: 5\n", "line 9: steps is given twice, here and on line 2"),
        (CLEAN + "tdmpc2.lr: 1\n", r"line 9: tdmpc2\.lr is given twice"),
        (CLEAN.replace("    g: 0.001", "    g: 1\n    g: 2"), "line 7: g is given twice"),
        (CLEAN.replace("  lr", "\tlr"), "line 8: YAML takes spaces, not tabs: lr"),
        (CLEAN.replace("0.0003", "fast"), r"line 8: tdmpc2\.lr='fast' is not valid.*number"),
        (CLEAN.replace("1000000", "true"), "line 2: steps=True is not valid"),
        (CLEAN.replace("1000000", "1:30"), "line 2: steps='1:30' is not valid"),
        (CLEAN.replace("subprocess", "subproces"), r"line 4: Unknown.*mean env\.subprocess"),
        (CLEAN + "actors: 8\n", r"line 9: actors is a group of settings, such as actors\.count"),
        ("- a\n- b\n", "must hold `key: value` lines"),
        ("task: caf\xe9".encode("latin-1"), "line 1: this is not UTF-8"),
        ("task: [\n", "line 2"),
    ],
)
def test_a_bad_file_is_refused_with_its_key_and_line(text, message):
    with pytest.raises(InputError, match=message):
        read(file=text)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("actor.count=2", r"Did you mean actors\.count"),
        ("lr=1e-3", r"Did you mean tdmpc2\.lr"),
        ("preset=smal", "Did you mean small"),
        ("algorithm=tdmpc", "Did you mean tdmpc2"),
        ("walker-walk", "Did you mean task=walker-walk"),
        ("missing.yaml", "Cannot read missing.yaml"),
        ("seed=1 steps", "write key=value"),
        ("steps=!!int", "cannot read the value"),
        ("steps=0", "greater than 0"),
        ("steps=1.5", "steps=1.5 is not valid"),
        ("tdmpc2.lr=nan", "finite"),
        ("updates_per_step=fre", "a valid number or 'free'"),
        ("env.kwargs={a:", "cannot read the value"),
        ("tdmpc2.latent_width=12", "multiple of 8"),
        ("tdmpc2.elites=49", r"tdmpc2\.elites=49 must not exceed tdmpc2\.candidates=48"),
        ("eval.episodes=0 stop_at_return=1", "needs evaluation"),
        ("eval.episodes=0 eval.every=5", r"eval\.every has no effect with eval\.episodes=0"),
        ("runtime=inline ray.address=auto", "no effect with runtime=inline"),
        ("tdmpc2.plan=false tdmpc2.elites=4", r"no effect with tdmpc2\.plan=false"),
        ("fake.nan_at=3", "no effect with algorithm=tdmpc2"),
    ],
)
@pytest.mark.usefixtures("fake_algorithm")
def test_a_bad_command_line_is_refused_with_the_cause(words, message):
    with pytest.raises(InputError, match=message):
        read(*words.split())


@pytest.mark.usefixtures("fake_algorithm")
def test_a_file_may_hold_settings_that_this_run_does_not_use():
    assert read("eval.episodes=0", file="eval: {every: 5}\nfake: {nan_at: 3}").eval.episodes == 0


def test_later_wins_defaults_then_preset_then_file_then_command_line():
    config = read("tdmpc2.elites=3", "preset=tiny", file="tdmpc2: {elites: 2, candidates: 50}")
    method = config.method
    assert (method.rho, method.latent_width, method.candidates, method.elites) == (0.5, 32, 50, 3)


def test_keywords_of_an_environment_merge_and_keep_their_types():
    words = "env.kwargs.b.c=1e-3", "env.kwargs.d=100k", "env.kwargs.e=[1, 2]"
    kwargs = read(*words, file="env: {kwargs: {a: 1, b: {x: no}}}").env.kwargs
    assert kwargs == {"a": 1, "b": {"x": False, "c": 0.001}, "d": "100k", "e": [1, 2]}


@pytest.mark.parametrize("name", ["007", "1e3", "2026-12-25", "a b/é: #1", "no"])
def test_a_folders_name_is_taken_as_typed(name):
    assert read(f"run_dir={name}").run_dir == name
    assert resolve(from_mapping({"run_dir": Path(name)})).run_dir == name


@pytest.mark.parametrize(
    ("words", "gpu", "preset"),
    [
        ("", False, "small"),
        ("", True, "large"),
        ("preset=auto", True, "large"),
        ("learner.device=cpu", True, "small"),
    ],
)
def test_the_default_preset_follows_the_learners_device(words, gpu, preset):
    assert read(*words.split(), gpu=gpu).preset == preset


def test_the_default_warm_up_grows_with_the_environments_and_leaves_steps_to_learn_from():
    spec = make_spec(episode_steps=500)
    assert read("steps=1e6", "actors.count=250", spec=spec).warmup_steps == 50_000
    assert read("steps=600", spec=spec).warmup_steps == 300
    assert read("warmup_steps=auto", file="warmup_steps: 7", spec=spec).warmup_steps == 2500


@pytest.mark.parametrize(
    ("words", "every"),
    [
        ("", 2000),
        ("steps=500k", 10_000),
        ("steps=1e9", 25_000),
        ("steps=1e9 stop_at_return=1", 2000),
    ],
)
def test_long_runs_evaluate_less_often_unless_an_evaluation_is_to_stop_them(words, every):
    assert read(*words.split(), spec=make_spec(episode_steps=200)).eval.every == every


@pytest.mark.parametrize("preset", TDMPC2.presets)
@pytest.mark.parametrize("spec", [None, make_spec(episode_steps=200)])
def test_rendered_settings_read_back_the_same_even_on_other_hardware(preset, spec):
    words = (
        f"preset={preset}",
        "task=walker-walk",
        "env.kwargs={a: '1e3', b: 1e-7, c: é, d: 'x\\n\n\ny'}",
    )
    config = read(*words, spec=spec)
    assert read(file=render(config), spec=spec, gpu=True) == config
    assert (
        yaml.safe_load(render(config))["tdmpc2"]["entropy_weight"] == config.method.entropy_weight
    )


@pytest.mark.parametrize("other", ["seed=1", "steps=200"])
def test_a_preset_that_a_file_wholly_overrides_is_refused(other):
    with pytest.raises(InputError, match="preset=tiny has no effect"):
        read("preset=tiny", other, file=render(read()))


def test_a_merge_key_merges_in_a_group_and_in_keywords():
    lines = ["algorithm: ppo", "sac: &shared {lr: 0.002, batch_size: 8}"]
    lines += ["ppo: {<<: *shared, batch_size: 16}", "env:", "  kwargs: {a: 1, <<: {a: 2, b: 3}}"]
    config = read(file="\n".join(lines))
    assert (config.method.lr, config.method.batch_size) == (0.002, 16)
    assert config.env.kwargs == {"a": 1, "b": 3}


@settings(max_examples=20)
@given(st.text(), st.text(st.sampled_from("a \n\r\t\xa0\x85\u2028#:'\"é")))
def test_any_text_among_the_keywords_reads_back_from_the_written_settings(name, text):
    config = resolve(from_mapping({"env": {"kwargs": {"own": {f"_{name}": [text]}}}}))
    assert read(file=render(config)).env.kwargs == config.env.kwargs


def test_on_the_command_line_a_hash_starts_no_comment():
    found = read("env.kwargs.colour=#ff0000", "env.kwargs.name=robot #2").env.kwargs
    assert found == {"colour": "#ff0000", "name": "robot #2"}


@pytest.mark.parametrize(
    ("words", "counts"),
    [("candidates=6", (1, 1)), ("candidates=96", (12, 16)), ("candidates=96 elites=3", (3, 16))],
)
def test_a_presets_shares_follow_its_candidates(words, counts):
    method = read("preset=small", *(f"tdmpc2.{word}" for word in words.split())).method
    assert (method.elites, method.policy_candidates) == counts


@pytest.mark.parametrize(
    ("word", "hint"),
    [
        ("model_size=5", "preset=5m"),
        ("tdmpc2.num_samples=512", "tdmpc2.candidates"),
        ("checkpoint=a.pt", "init_from"),
        ("episodic=true", "follows from the task"),
        ("horizn=3", "tdmpc2.horizon or planet.horizon"),
    ],
)
def test_the_authors_keys_are_answered_with_ours(word, hint):
    with pytest.raises(InputError, match=hint):
        read(word)

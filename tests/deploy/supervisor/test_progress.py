import logging
import re

import pytest

from planfleet.common.reports import ActorReport, LearnerReport, ReplayReport, log
from planfleet.deploy.console.notices import showing_notices
from planfleet.deploy.store.manifest import Counters
from planfleet.deploy.supervisor.progress import Progress, Status
from planfleet.deploy.supervisor.run_statistics import RunStatistics

STATUS = Status("training", 65, 1200, 50_000, 123.45, None, 80.2, 40, 600, "learner")


def test_piped_output_is_plain_lines_a_few_seconds_apart(capsys):
    progress = Progress()
    for seconds in (65, 66, 76):
        progress.show(STATUS._replace(seconds=seconds))
    first, _ = capsys.readouterr().out.splitlines()
    assert first == (
        "training  1,200/50,000 steps | return 123.5  eval - | 80 steps/s  40 updates/s | "
        "0:01:05 elapsed  0:10:00 left | bottleneck: learner"
    )


def test_a_terminal_gets_a_live_display_that_says_what_would_help(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "200")
    progress = Progress()
    progress.show(STATUS._replace(bottleneck="actors"))
    progress.close()
    assert re.search(
        r"(?s)\x1b.*1,200/50,000.*bottleneck: actors.*actors\.count", capsys.readouterr().out
    )


def test_waiting_actors_are_offered_updates_per_step_only_where_it_has_an_effect():
    assert "lower updates_per_step" in STATUS.advice
    assert "updates_per_step" not in STATUS._replace(by_rollouts=True).advice
    assert STATUS._replace(bottleneck="neither").advice is None


def test_a_notice_that_many_roles_give_is_shown_once(capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [logging.StreamHandler()])
    with showing_notices():
        for _ in range(3):
            log.warning("No compiler.")
        for _ in range(2):
            log.error("An actor died.")
    assert capsys.readouterr().err == "note: No compiler.\n" + "note: An actor died.\n" * 2


@pytest.mark.parametrize(
    ("actor_waited", "learner_waited", "bottleneck"),
    [(8, 0, "learner"), (0, 8, "actors"), (0.2, 0, "neither")],
)
def test_the_side_that_waits_less_is_the_bottleneck(actor_waited, learner_waited, bottleneck):
    stats = RunStatistics(Counters())
    stats.mark(-5)
    stats.add(LearnerReport(10, {}, 0))
    stats.mark(0)
    stats.add(ReplayReport(steps=500, size=500, episodes=[], updates_due=250, episode_count=0))
    stats.add(LearnerReport(260, {}, learner_waited))
    stats.add(ActorReport(0, 210, 0, actor_waited))
    stats.mark(10)
    assert stats.rates() == (50, 25, actor_waited / 10, learner_waited / 10)
    assert stats.rates().bottleneck == bottleneck
    assert stats.take_scalars()["actors/policy_lag"] == 50


def test_logged_losses_weigh_each_report_by_its_updates():
    stats = RunStatistics(Counters())
    stats.add(LearnerReport(1, {"loss/x": 10.0}, 0))
    stats.add(LearnerReport(10, {"loss/x": 0.0}, 0))
    assert stats.take_scalars()["loss/x"] == 1
    assert "loss/x" not in stats.take_scalars()


def test_a_flood_of_one_kind_of_warning_hides_no_other(capsys, tmp_path):
    with showing_notices() as notices:
        for number in range(500):
            log.warning("Joint %d is stuck.", number)
        notices.keep_in(tmp_path)
        log.warning("The disk is full: %s", "\x1b[2J")
    for text in (capsys.readouterr().err, (tmp_path / "run.log").read_text()):
        *flood, last = text.splitlines()
        assert (len(flood), "left out" in flood[-1]) == (20, True)
        assert last.endswith(r"The disk is full: \x1b[2J")

from planfleet.replay.milestones import MOST_WAITING, Milestones


def passed(*clocks):
    milestones = Milestones(every=10)
    for clock in clocks:
        milestones.note(clock, f"at {clock}")
    return milestones


def test_each_multiple_keeps_the_weights_with_which_it_was_passed():
    milestones = passed(4, 12, 16, 20, 45)
    assert [milestones.take(0, False) for _ in range(4)] == [
        (10, "at 12"),
        (20, "at 20"),
        (40, "at 45"),
        None,
    ]


def test_those_that_are_done_skipped_or_too_many_are_dropped():
    assert passed(10, 20, 30).take(10, False).steps == 20
    assert passed(10, 20, 30).take(0, True).steps == 30
    assert passed(*range(10, 10 * MOST_WAITING + 20, 10)).take(0, False).steps == 20

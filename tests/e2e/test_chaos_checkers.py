"""The checkers of `make chaos`, on histories written by hand."""

import itertools
import random

from chaos.deliveries import broken_promise
from chaos.history import History, Loss, Operation, Outcome
from chaos.linearizability import first_impossible, with_failovers
from chaos.register import execute
from chaos.verdict import judge_progress

UNKNOWN, REFUSED = Outcome.UNKNOWN, Outcome.REFUSED

# The replica has all up to time 10, perhaps up to 12, and nothing later. It takes over at 20.
LOSS = Loss(frozenset(), synced=10, severed=12, died=20)


def at(start, verb, argument=None, result=None, outcome=Outcome.DONE, lasting=0.5):
    return Operation(verb, argument, result, start, start + lasting, outcome)


def put(start, value, outcome=Outcome.DONE, **options):
    return at(start, "set", value, True, outcome, **options)


def get(start, value):
    return at(start, "get", result=value)


def holds(*operations, losses=(), copied=False):
    return first_impossible(with_failovers(operations, losses), copied) is None


def test_stale_reads_and_lost_or_repeated_writes_are_wrong():
    assert holds(put(0, 1), put(1, 2), get(2, 2))
    assert not holds(put(0, 1), put(1, 2), get(2, 1))
    assert not holds(put(0, 1), get(1, None))
    assert not holds(at(0, "incr", result=1), get(1, 2))
    assert not holds(at(0, "incr", result=1), at(0, "incr", result=1))
    assert not holds(at(0, "setnx", 1, True), at(0, "setnx", 2, True))
    assert not holds(put(0, 1), put(1, 2), at(2, "cas", (1, 3), True))
    assert not holds(put(0, 1), at(1, "del", result=True), get(2, 1))


def test_a_slow_write_takes_effect_at_one_moment():
    assert holds(put(0, 1, lasting=9), get(1, None), get(2, 1))
    assert not holds(put(0, 1, lasting=9), get(1, 1), get(2, None))


def test_a_pipeline_keeps_its_order():
    write, read = put(0, 1), get(0, None)
    assert holds(write, read)
    read.after = write
    assert not holds(write, read)


def test_an_unknown_write_runs_at_most_once_and_a_refused_one_never():
    assert holds(put(0, 1, UNKNOWN), get(1, None), get(99, 1))
    assert not holds(get(0, 1), put(1, 1, UNKNOWN))
    assert not holds(put(0, 1, UNKNOWN), get(1, 1), put(2, 2), get(3, 1))
    assert not holds(at(0, "incr", outcome=UNKNOWN), get(1, 2))
    assert not holds(put(0, 1, REFUSED), get(1, 1))


def test_a_failover_loses_just_what_the_replica_lacked():
    writes = put(0, 1), put(5, 2), put(11, 3), put(15, 4)
    assert [value for value in (None, 1, 2, 3, 4)
            if holds(*writes, get(21, value), losses=[LOSS])] == [2, 3]
    assert not holds(*writes, get(17, 3), losses=[LOSS])
    assert not holds(*writes, get(21, 2), get(22, 3), losses=[LOSS])
    assert not holds(*writes, put(21, 5), get(22, 2), losses=[LOSS])


def test_a_lost_write_that_was_copied_may_come_back_until_the_next():
    before = put(0, 1), put(5, 2), put(15, 3), get(21, 2)
    assert holds(*before, get(22, 3), losses=[LOSS], copied=True)
    assert not holds(*before, get(22, 1), losses=[LOSS], copied=True)
    assert not holds(*before, get(22, 3), get(23, 2), losses=[LOSS], copied=True)
    assert not holds(*before, put(22, 4), get(23, 3), losses=[LOSS], copied=True)


def test_the_search_agrees_with_trying_every_order():
    def explains(order):
        value = None
        for index, step in enumerate(order):
            value, result = execute(step.verb, step.argument, value)
            if step.outcome is Outcome.DONE and (result != step.result or any(
                    earlier.start > step.end for earlier in order[:index])):
                return False
        return True

    rng, verdicts = random.Random(1), []
    for _ in range(400):
        steps = [at(rng.random() * 3, rng.choice(["get", "swap", "incr"]), rng.randint(1, 2),
                    rng.choice([None, 1, 2]), rng.choice([Outcome.DONE, UNKNOWN]), rng.random())
                 for _ in range(5)]
        verdicts.append(holds(*steps))
        # An unknown write that never ran is as good as one that ran last.
        assert verdicts[-1] == any(map(explains, itertools.permutations(steps)))
    assert 50 < sum(verdicts) < 350


def test_each_promise_of_a_queue_is_checked():
    def claim(start, intact=True):
        return at(start, "claim", 2, intact)

    job, ack = at(0, "schedule", 3, 1), at(30, "ack", result=1)
    for operations, expected in [
            ([job, claim(3), claim(6), ack], None),
            ([job, claim(3), at(6, "cancel", result=1)], None),
            ([job, claim(3), at(4, "ack", outcome=UNKNOWN)], None),
            ([at(0, "schedule", 3, outcome=UNKNOWN)], None),
            ([job], "lost"),
            ([job, claim(3), at(6, "ack", result=0), at(7, "cancel", outcome=REFUSED)], "lost"),
            ([job, claim(1), ack], "delivered early"),
            ([job, claim(3, intact=False), ack], "delivered with another payload"),
            ([job, at(1, "cancel", result=1), claim(3)], "delivered in spite of a cancel"),
            ([job, claim(3), at(4, "cancel", result=1)], "delivered in spite of a cancel"),
            ([job, claim(29), ack, claim(40)], "delivered after its end"),
            ([job, claim(3), claim(4), ack], "held by two workers at once"),
            ([at(0, "schedule", 3, 0), claim(3), ack], "scheduled twice"),
            ([at(0, "schedule", 3, outcome=REFUSED), claim(3), ack],
             "delivered though it was not scheduled")]:
        assert broken_promise(operations) == expected


def test_a_failover_excuses_only_jobs_of_its_own_moment():
    assert [broken_promise([at(start, "schedule", 0, 1)], [LOSS]) for start in (5, 15, 25)] == [
        "lost", None, "lost"]


def test_a_history_with_too_few_successes_proves_nothing():
    def lacks_progress(done, refused):
        history = History()
        for outcome in [Outcome.DONE] * done + [REFUSED] * refused:
            history.add("plain", "key", put(0, 1, outcome))
        return any(finding.text.startswith("plain") for finding in judge_progress(history))

    assert not lacks_progress(200, 100)
    assert lacks_progress(200, 300) and lacks_progress(20, 0)

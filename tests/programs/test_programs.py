"""A short run of random programs, and proof that the trials notice a wrong answer."""

import numpy as np
import pytest

from rushlight.backends.reference.pointwise import FUNCTIONS
from rushlight.ir.ops import pointwise
from rushlight.lazy import claims, evaluation, histories
from rushlight.runtime import cache
from rushlight.transforms.compilation.guards.checks import GuardSet
from tests.programs import memory, state, threads
from tests.programs.bounds import UnfitError
from tests.programs.extents import AWKWARD
from tests.programs.moves import MOVES, compose
from tests.programs.program import MismatchError, Program, cases_of, default_device
from tests.programs.shrinker import failure, script, shrink
from tests.programs.trials import ENOUGH_CASES, TRIALS
from tests.programs.writer import Style

# Programs for each unit of a trial's share. Nearly every one costs a few compilations.
PER_SHARE = {"reference": 3}
COMPILED_PER_SHARE = 1


SMALL = ["v0 = draw(1, (40, 9), 'float64', 'normal')", "v1 = v0 * v0 + v0", "check(v1)"]


@pytest.fixture
def on_reference():
    with default_device("reference"):
        yield


@pytest.mark.parametrize("name", TRIALS)
def test_random_programs_agree_with_numpy(name, device):
    trial = TRIALS[name]
    wanted = trial.share * PER_SHARE.get(device, COMPILED_PER_SHARE)
    # The model cannot decide a few programs, and later seeds stand in for those.
    for seed in range(2 * wanted + 1):
        lines = compose(seed, trial.style).lines
        try:
            trial.run(lines)
        except UnfitError:
            continue
        except Exception as error:
            pytest.fail(script(name, *shrink(name, lines, error), device))
        if not (wanted := wanted - 1):
            return
    pytest.fail("the model decided fewer than half of the programs")


def test_a_value_that_is_constant_along_a_row_reaches_a_later_pass(device):
    lines = [
        "x = draw(261513, (2, 1, 1, 1), 'float64', 'normal')",
        "w = draw(994548, (1, 3, 1), 'float64', 'normal')",
        "y = F.conv2d(x, rl.broadcast_to(w, (16, 1, 3, 1)), stride=(1, 2), padding=(1, 1),"
        " dilation=(1, 1), groups=1)",
        "check(rl.min(y, axis=None, keepdims=True))",
    ]
    TRIALS["compiled_gradient"].run(lines)


@pytest.mark.parametrize("style", Style)
def test_the_model_can_follow_every_move(style, on_reference):
    unseen = set(MOVES)
    for seed in range(200):
        if not (unseen := unseen - set(compose(seed, style).moves)):
            break
    assert not unseen


def test_a_seed_names_one_program(on_reference):
    assert compose(1, Style.ANY).lines == compose(1, Style.ANY).lines != compose(2, Style.ANY).lines


def first_failure(name):
    for seed in range(1000):
        lines = compose(seed, TRIALS[name].style).lines
        if (error := failure(name, lines)) is not None:
            return lines, error
    pytest.fail("no program noticed the fault")


def one_ulp_off(a, b):
    return np.nextafter(a * b, np.float32(0)) if a.dtype == np.float32 else a * b


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ("multiply", one_ulp_off),
        ("subtract", lambda a, b: -(b - a)),
        ("exp", lambda x: np.exp(x + 1e-5)),
    ],
)
def test_a_small_fault_is_found_and_shrunk(row, fault, on_reference, monkeypatch):
    monkeypatch.setitem(FUNCTIONS, row, fault)
    lines, error = shrink("values", *first_failure("values"))
    assert len(lines) <= 4
    text = script("values", lines, error, "reference")
    with pytest.raises(MismatchError):
        exec(text)
    monkeypatch.undo()
    exec(text)


def test_a_sum_whose_order_depends_on_the_caches_is_found(on_reference, monkeypatch):
    def add(x, y):
        total = x + y
        return np.nextafter(total, np.inf) if len(cache._programs.entries) > 1 else total

    monkeypatch.setitem(FUNCTIONS, "add", add)
    lines = ["v0 = draw(1, (n(9, 17),), 'float64', 'normal')", "check(rl.sum(v0) + 0.5)"]
    with pytest.raises(MismatchError, match="bits: array 0 of case 1"):
        TRIALS["values"].run(lines)


def test_programs_are_seen_at_edge_and_long_extents(on_reference):
    seen = set()
    for seed in range(60):
        cases = cases_of(compose(seed, Style.PURE).lines)
        shapes = {program.draws[0][1] for program in cases if program.draws}
        assert len(shapes) >= ENOUGH_CASES
        seen.update(*shapes)
    assert seen >= {0, 1, *AWKWARD}
    assert max(seen) > 1000


@pytest.mark.parametrize("name", ["gradient", "tangent"])
def test_a_wrong_derivative_is_found(name, on_reference, monkeypatch):
    rules = (pointwise.subtract.rules[0], lambda g, y, a, b: g * -1.001)
    monkeypatch.setattr(pointwise.subtract, "rules", rules)
    assert "derivative" in str(first_failure(name)[1])


@pytest.mark.parametrize("loop", memory.LOOPS)
def test_a_loop_that_keeps_every_turn_is_found(loop, on_reference, monkeypatch):
    memory.check_memory(Program(SMALL), loop)
    monkeypatch.setattr(evaluation, "overdue", lambda backlog, is_midway: [])
    monkeypatch.setattr(histories, "_release_oldest", lambda spared: 0)
    with pytest.raises(MismatchError, match="memory"):
        memory.check_memory(Program(SMALL), loop)


@pytest.mark.parametrize("source", state.SOURCES)
def test_a_replay_follows_each_kind_of_state(source, on_reference):
    for transform in dict.fromkeys(state.TRANSFORMS):
        state.check_state(Program(SMALL), [source], transform)


@pytest.mark.parametrize("transform", state.TRANSFORMS[1:3])
def test_a_stale_replay_is_found(transform, on_reference, monkeypatch):
    monkeypatch.setattr(GuardSet, "broken", lambda self: None)
    with pytest.raises(MismatchError, match="stale"):
        state.check_state(Program(SMALL), ["child.from_base()"], transform)


def test_a_write_over_what_another_thread_has_read_is_found(monkeypatch):
    monkeypatch.setattr(claims, "donate", lambda nodes, claim: [True] * len(nodes))
    monkeypatch.setattr(threads, "STEPS", 100)
    with pytest.raises(MismatchError, match="read"):
        for _ in range(20):
            threads.check_threads(Program(SMALL))

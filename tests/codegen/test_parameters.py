from typing import NamedTuple

from rushlight.codegen.parameters import filled, fixed, leaves, outline


class Example(NamedTuple):
    extents: tuple
    unrolling: tuple
    prefetch: int | None


def test_code_depends_only_on_what_is_fixed_or_absent():
    usual = outline(Example((3, 4), fixed((1, 2)), 5), type)
    assert outline(Example((7, 0), fixed((1, 2)), 0), type) == usual
    assert outline(Example((3, 4), fixed((1, 4)), 5), type) != usual
    assert outline(Example((3, 4), fixed((1, 2)), None), type) != usual


def test_a_kernel_receives_the_tree_that_its_schedule_made():
    for prefetch in (None, 0):
        tree = Example((3, (4, 5)), fixed((1, 2)), prefetch)
        words = leaves(tree)
        received = filled(outline(tree, type), lambda kind, words=words: next(words))
        assert received.unrolling == (1, 2)
        assert received == ((3, (4, 5)), (1, 2), prefetch)
        assert list(words) == []

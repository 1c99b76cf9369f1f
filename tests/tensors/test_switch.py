"""Leaving a block of `no_grad` or `autocast` restores the mode of whoever entered it."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context

import pytest

import rushlight as rl
from rushlight.ir.modes import product_precision


def modes():
    return rl.is_grad_enabled(), product_precision.get()


@pytest.mark.parametrize(
    "make", [rl.no_grad, rl.autocast, lambda: Context().run(rl.set_grad_enabled, False)]
)
def test_threads_and_tasks_can_share_a_switch(make):
    shared, plain, other = make(), (True, None), (False, rl.bfloat16)

    def visit(is_plain):
        with rl.set_grad_enabled(is_plain), rl.autocast(enabled=not is_plain):
            with shared:
                yield modes()
            yield modes()

    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        visits = [(first, visit(True)), (second, visit(False))]
        seen = [thread.submit(next, steps, None).result() for thread, steps in visits * 3]
    assert seen[0] != plain and seen[2:4] == [plain, other]

    async def task(is_plain):
        return [await asyncio.sleep(0, found) for found in visit(is_plain)][-1]

    async def both():
        return await asyncio.gather(task(True), task(False))

    assert asyncio.run(both()) == [plain, other] and modes() == plain


def test_generators_may_leave_their_blocks_in_any_order():
    def items(switch):
        with switch:
            yield

    for make in (rl.no_grad, rl.autocast):
        first, second = items(make()), items(make())
        next(first), next(second), first.close(), second.close()
        assert modes() == (True, None)

    grads, products = items(rl.no_grad()), items(rl.autocast())
    with rl.no_grad():
        next(grads), next(products)
    assert modes() == (True, rl.bfloat16)
    grads.close(), products.close()
    assert modes() == (True, None)


def test_a_switch_nests_in_itself():
    for make in (rl.no_grad, lambda: rl.set_grad_enabled(False)):
        switch = make()
        with switch:
            with rl.enable_grad():
                with switch:
                    assert not rl.is_grad_enabled()
                assert rl.is_grad_enabled()
            assert not rl.is_grad_enabled()
    assert rl.is_grad_enabled()


def test_a_decorator_needs_no_parentheses():
    class Model:
        @rl.no_grad
        def modes(self):
            yield rl.is_grad_enabled(), rl.enable_grad(rl.is_grad_enabled)()

    assert list(Model().modes()) == [(False, True)] and Model.modes.__name__ == "modes"
    with pytest.raises(TypeError, match="set_grad_enabled"):
        rl.no_grad(False)

import pytest
from numpy.testing import assert_allclose

import rushlight as rl
from rushlight.array.networks.scan import scan


def gated(carries, slices, constants):
    (h, c, count), (x, keep), (weight, bias) = carries, slices, constants
    gates = x + h @ weight.T + bias
    size = h.shape[-1]
    c = rl.where(keep, c * rl.special.expit(gates[:, :size]) + rl.tanh(gates[:, size:]), c)
    h = rl.tanh(c) * count.astype(c.dtype) / 4
    return (h, c, count + 1), (h, gates.sum(axis=1), x)


def unrolled(step, carries, sequences, constants, reverse=False):
    steps, outputs = range(len(sequences[0])), {}
    for t in reversed(steps) if reverse else steps:
        carries, outputs[t] = step(carries, [x[t] for x in sequences], constants)
    return carries, [rl.stack(parts) for parts in zip(*(outputs[t] for t in steps), strict=True)]


def loss_of(loop, keep, reverse, h, c, x, weight, bias):
    final, outputs = loop(gated, (h, c, rl.tensor(1)), (x, keep), (weight, bias), reverse=reverse)
    return sum(rl.sin(y * (n + 1)).sum() for n, y in enumerate((*final[:2], *outputs)))


def inputs_for(rng, length, batch=3, size=5):
    shapes = [
        (batch, size),
        (batch, size),
        (length, batch, 2 * size),
        (2 * size, size),
        (2 * size,),
    ]
    inputs = [rl.tensor(rng.normal(size=shape) / 2, requires_grad=True) for shape in shapes]
    return rl.tensor(rng.random((length, batch, 1)) < 0.8), inputs


@pytest.mark.parametrize("length", [1, 4])
@pytest.mark.parametrize("reverse", [False, True])
def test_scan_matches_an_unrolled_loop_to_second_order(device, length, reverse, rng):
    keep, inputs = inputs_for(rng, length)
    found = []
    for loop in (scan, unrolled):
        loss = loss_of(loop, keep, reverse, *inputs)
        slopes = rl.autograd.grad(loss, inputs, create_graph=True)
        curvatures = rl.autograd.grad(sum((slope**2).sum() for slope in slopes), inputs)
        rl.materialize(loss, *slopes, *curvatures)
        found.append([loss, *slopes, *curvatures])
    for got, expected in zip(*found, strict=True):
        assert_allclose(got.detach().numpy(), expected.detach().numpy(), rtol=1e-9, atol=1e-10)


def test_scan_under_vmap(device, rng):
    keep, (h, c, x, weight, bias) = inputs_for(rng, 3)
    many = rl.stack([x, x * 2]).detach()
    slope = rl.grad(lambda weight, x: loss_of(scan, keep, False, h, c, x, weight, bias))
    batched = rl.vmap(slope, in_axes=(None, 0))(weight, many)
    for row, one in zip(batched, many, strict=True):
        assert_allclose(row.detach().numpy(), slope(weight, one).detach().numpy(), atol=1e-12)


def look_up(carries, slices, constants):
    return (), (rl.dynamic_slice(constants[0], slices[0], 2, axis=0) * 2,)


def test_offsets_can_change_from_step_to_step_and_are_checked(device):
    table = rl.arange(5.0).requires_grad_(True)
    _, (found,) = scan(look_up, (), (rl.tensor([3, 0, 1]),), (table,))
    found.backward()
    assert found.tolist() == [[6, 8], [0, 2], [2, 4]]
    assert table.grad.tolist() == [2, 4, 2, 2, 2]
    with pytest.raises(IndexError):
        scan(look_up, (), (rl.tensor([0, 4]),), (table,))[1][0].tolist()


def doubling(carries, slices, constants):
    return (carries[0] * 2,), (carries[0],)


def test_no_steps_leave_the_carries(device):
    (final,), (outputs,) = scan(doubling, (rl.ones(2),), (rl.zeros(0),))
    assert (final.tolist(), outputs.shape) == ([1, 1], (0, 2))


def test_a_step_must_be_pure_and_keep_its_carries_alike(device):
    outer, ones = rl.tensor([1.0, 2.0]), (rl.ones(2),)
    with pytest.raises(ValueError, match="carries like those it takes"):
        scan(lambda c, x, _: ((c[0].sum(),), ()), ones, ones)
    with pytest.raises(RuntimeError, match="not among its arguments"):
        scan(lambda c, x, _: ((c[0] * outer,), ()), ones, ones)
    with pytest.raises(RuntimeError, match="may not draw random numbers"):
        scan(lambda c, x, _: ((rl.random.normal(size=2),), ()), ones, ones)

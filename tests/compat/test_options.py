"""An option that NumPy or PyTorch would refuse is refused, by every function that has it."""

import inspect

import ml_dtypes
import numpy as np
import pytest

import rushlight as rl
from rushlight import nn
from rushlight.ir.dtypes import ALL
from rushlight.nn import functional as F

MODULES = (rl, rl.linalg, rl.fft, rl.special, rl.random, nn, F)
BAD_BY_NAME = {
    **dict.fromkeys(("eps", "layer_norm_eps", "atol", "rtol"), (-1e-5, rl.nan, "1e-5")),
    **dict.fromkeys(("momentum", "dropout", "dropout_p"), (-0.1, 1.5, rl.nan, True)),
}


def options():
    for module in MODULES:
        for name in module.__all__:
            function = getattr(module, name)
            if not callable(function) or (
                inspect.isclass(function) and issubclass(function, Exception)
            ):
                continue
            parameters = inspect.signature(function).parameters
            for p in parameters.values():
                is_flag = p.annotation in ("bool", "bool | None")
                for value in ("False", 2) if is_flag else BAD_BY_NAME.get(p.name, ()):
                    yield function, parameters, p.name, value


def test_every_flag_and_range_is_checked():
    found = list(options())
    assert len(found) > 400
    for function, parameters, name, value in found:
        required = [
            1 if p.annotation == "int" else rl.ones(())
            for p in parameters.values()
            if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD and p.name != name
        ]
        with pytest.raises((TypeError, ValueError), match=rf"needs (.* as )?{name}\b.*; got"):
            function(*required, **{name: value})


@pytest.mark.parametrize(
    "call",
    [
        lambda x: rl.std(x, True),
        lambda x: x.sum((0, True)),
        lambda x: x.argmax(False),
        lambda x: x.topk(1, True),
        lambda x: x.reshape(6, True),
        lambda x: rl.roll(x, 1, True),
        lambda x: rl.concat([x, x], True),
        lambda x: rl.expand_dims(x, True),
        lambda x: rl.permute_dims(x, (True, False)),
        lambda x: rl.fft.fft(x, axis=True),
        lambda x: rl.linalg.vector_norm(x, axis=True),
        lambda x: F.softmax(x, True),
        lambda x: F.normalize(x, 2, True),
        lambda x: nn.LSTM(1, 1, True),
        lambda x: nn.Conv2d(1, 1, 3, True),
        lambda x: nn.Embedding(3, 2, False),
    ],
)
def test_a_boolean_is_no_integer(call):
    with pytest.raises(TypeError, match="integer"):
        call(rl.ones((2, 3)))


def test_the_usual_stand_ins_for_a_flag_pass():
    for off in (0, None, np.False_, np.int64(0), rl.tensor(False)):
        assert nn.Linear(1, 1, off).bias is None
    assert rl.ones((2, 3)).sum(np.int64(1), keepdims=1).shape == (2, 1)


def test_a_setting_changed_later_is_checked_when_it_is_used():
    layer = nn.BatchNorm1d(1)
    layer.momentum = 2.0
    with pytest.raises(ValueError, match="momentum between 0 and 1"):
        layer(rl.ones((2, 1)))
    assert layer.num_batches_tracked == 0


def test_a_dtype_equals_what_names_it_and_nothing_else():
    for ours in ALL:
        for other in ALL:
            for spelling in (other, other.name, other.numpy, other.numpy.type):
                assert (ours == spelling) == (spelling == ours) == (ours is other)
                assert (ours != spelling) == (ours is not other)
        assert ours not in (None, "no such dtype", "f4,(", rl.Tensor, object, 4, np.float32(1))
        assert ours is rl.bfloat16 or ours in {ours.numpy}
    assert rl.bfloat16 == ml_dtypes.bfloat16 and rl.bool == bool  # noqa: E721


def test_a_difference_of_order_zero_joins_nothing():
    x = np.array([1, 2])
    found = rl.diff(rl.tensor(x), 0, prepend=9.5, append=rl.tensor([7]))
    np.testing.assert_array_equal(found, np.diff(x, 0, prepend=9.5, append=[7]), strict=True)


@pytest.mark.parametrize(
    "call",
    [
        rl.set_grad_enabled,
        lambda flag: setattr(rl.ones(1), "requires_grad", flag),
        lambda flag: rl.nn.KLDivLoss(log_target=flag),
    ],
)
def test_a_switch_refuses_text(call):
    with pytest.raises(rl.DTypeError, match="True or False"):
        call("False")
    assert rl.is_grad_enabled()

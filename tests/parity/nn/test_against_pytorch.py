"""Layers and functions match PyTorch's, from the same state dict, in values and gradients."""

import inspect

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import rushlight as rl
from rushlight import nn
from tests.parity.nn.cases import FUNCTIONS, LAYERS, Case, Data

# PyTorch advises on its own speed and on arguments that it may drop.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TORCH_KEYWORDS = {"axis": "dim", "start_axis": "start_dim", "end_axis": "end_dim"}
# We refuse nested tensors, a speed-up of PyTorch's. The others are the same, spelled otherwise.
OTHER_DEFAULTS = {"enable_nested_tensor", "generator", "prefetch_factor", "shuffle"}
CONTAINERS = {"Module", "Sequential", "ModuleList", "ModuleDict", "ParameterList", "ParameterDict"}


class Side:
    """One library's copy of a case. PyTorch always works in float64, as the oracle."""

    def __init__(self, library, dtype, seed):
        self.is_ours, self.library, self.dtype = library is rl, library, dtype
        self.rng = np.random.default_rng(seed)
        self.tensors = {}

    def tensor(self, array):
        if array.dtype.kind != "f":
            return self.library.tensor(array)
        return self.library.tensor(array.astype(np.float32), dtype=self.dtype)

    def real(self, value):
        if isinstance(value, Data):
            if value not in self.tensors:
                tensor = self.tensor(value.draw(self.rng))
                self.tensors[value] = tensor.requires_grad_(value.differentiable)
            return self.tensors[value]
        if isinstance(value, Case):
            return self.call(getattr(self.library.nn, value.name), value.args, value.options)
        return tuple(map(self.real, value)) if isinstance(value, tuple) else value

    def call(self, function, args, options):
        names = {} if self.is_ours else TORCH_KEYWORDS
        args = self.real(args)
        return function(*args, **{names.get(k, k): self.real(v) for k, v in options.items()})

    def results(self, outputs, leaves=()):
        """The outputs, and the gradients of a random weighing of them, by name."""
        found = {f"output {i}": y for i, y in enumerate(flattened(outputs))}
        leaves = dict(leaves) | {f"input {i}": x for i, x in enumerate(self.tensors.values())}
        leaves = {name: x for name, x in leaves.items() if x.requires_grad}
        for leaf in leaves.values():
            leaf.grad = None
        if leaves:
            tracked = [y for y in found.values() if y.requires_grad]
            weights = [np.asarray(self.rng.normal(size=tuple(y.shape))) for y in tracked]
            sum(
                (y * self.tensor(w)).sum() for y, w in zip(tracked, weights, strict=True)
            ).backward()
        return found | {f"gradient of {name}": x.grad for name, x in leaves.items()}


def flattened(outputs):
    if isinstance(outputs, tuple):
        return [y for part in outputs for y in flattened(part)]
    return [] if outputs is None else [outputs]


@pytest.fixture
def sides(device, rng):
    """The oracle back end is checked tightly in float64, and the others as users run them."""
    seed = rng.integers(1 << 32)
    dtype = rl.float64 if device == "reference" else rl.float32
    return Side(rl, dtype, seed), Side(torch, torch.float64, seed)


def assert_same(ours, theirs, dtype):
    assert list(ours) == list(theirs)
    rl.materialize(*ours.values())
    tolerance = 1e-7 if dtype is rl.float64 else 5e-5
    for name, expected in theirs.items():
        assert ours[name].dtype is (dtype if expected.is_floating_point() else rl.int64), name
        assert ours[name].shape == tuple(expected.shape), name
        assert_allclose(
            ours[name].numpy(), expected.detach().numpy(), tolerance, tolerance, err_msg=name
        )


def scrambled_state(module, rng):
    """Values away from the initial ones, which hide slips such as an unused bias."""
    state = {name: tensor.numpy() for name, tensor in module.state_dict().items()}
    for name, array in state.items():
        if array.dtype.kind == "f":
            low = 0.5 if name.endswith("running_var") or "Loss" in type(module).__name__ else -0.7
            state[name] = rng.uniform(low, 0.7, array.shape).astype(np.float32)
    return state


@pytest.mark.parametrize("case", LAYERS, ids=str)
def test_layer_matches_in_training_and_then_in_evaluation(case, sides, rng):
    layers = [side.real(case).to(side.dtype) for side in sides]
    state = scrambled_state(layers[1], rng)
    layers[0].load_state_dict(state)
    layers[1].load_state_dict({name: torch.tensor(array) for name, array in state.items()})

    # A second batch in training shows how running statistics combine.
    for training in (True, True, False):
        results = []
        for side, layer in zip(sides, layers, strict=True):
            side.tensors.clear()
            outputs = side.call(layer.train(training), case.inputs, case.call_options)
            results.append(side.results(outputs, layer.named_parameters()) | layer.state_dict())
        assert_same(*results, sides[0].dtype)


@pytest.mark.parametrize("case", FUNCTIONS, ids=str)
def test_function_matches(case, sides):
    results = [
        side.results(
            side.call(getattr(side.library.nn.functional, case.name), case.args, case.options)
        )
        for side in sides
    ]
    assert_same(*results, sides[0].dtype)


@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
def test_lengths_match_packed_sequences(kind, sides, rng):
    lengths, x = [2, 6, 1, 4], Data(lambda rng: rng.normal(size=(4, 6, 3)), True)
    options = {"batch_first": True, "bidirectional": True}
    ours, theirs = (side.real(Case(kind, (3, 5, 2), options)).to(side.dtype) for side in sides)
    ours.load_state_dict({name: x.numpy() for name, x in theirs.state_dict().items()})

    rnn = torch.nn.utils.rnn
    packed, state = theirs(rnn.pack_padded_sequence(sides[1].real(x), lengths, True, False))
    expected = rnn.pad_packed_sequence(packed, batch_first=True)[0], state
    assert_same(
        sides[0].results(ours(sides[0].real(x), lengths=lengths), ours.named_parameters()),
        sides[1].results(expected, theirs.named_parameters()),
        sides[0].dtype,
    )


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
def test_the_default_eps_of_rms_norm_follows_the_dtype(dtype):
    tiny = [2.0**-27 if dtype == "float64" else 2.0**-12]
    ours, theirs = (
        x.nn.functional.rms_norm(x.tensor(tiny, dtype=getattr(x, dtype)), (1,)) for x in (rl, torch)
    )
    assert ours.item() == pytest.approx(theirs.item(), rel=1e-2)


def public_layers():
    members = {name: getattr(nn, name) for name in nn.__all__}
    return {n for n, x in members.items() if isinstance(x, type) and issubclass(x, nn.Module)}


def test_every_layer_that_pytorch_has_is_compared():
    shared = {name for name in public_layers() - CONTAINERS if hasattr(torch.nn, name)}
    assert shared == {case.name for case in LAYERS}


def test_every_argument_of_a_layer_is_compared_away_from_its_default():
    # These have no effect on values, have one allowed value, or have tests of their own.
    exempt = {"self", "device", "dtype", "inplace", "enable_nested_tensor", "cache", "lengths"}
    exempt |= {"sparse", "_weight", "_freeze"}
    unused = {}
    for case in LAYERS:
        kind = getattr(nn, case.name)
        for method, args, options in (
            (kind.__init__, case.args, case.options),
            (kind.forward, case.inputs, case.call_options),
        ):
            signature = inspect.signature(method)
            given = signature.bind(None, *args, **options).arguments
            names = unused.setdefault(method.__qualname__, set(signature.parameters) - exempt)
            names -= {name for name, x in given.items() if x != signature.parameters[name].default}
    left = {method: names for method, names in unused.items() if names}
    assert left == {"_ConvTranspose.__init__": {"padding_mode"}}  # PyTorch has only "zeros" too.


def shared_callables():
    for ours, theirs in (
        (nn, torch.nn),
        (nn.functional, torch.nn.functional),
        (nn.init, torch.nn.init),
        (nn.utils, torch.nn.utils),
        (nn.utils.rnn, torch.nn.utils.rnn),
        (rl.optim, torch.optim),
        (rl.optim.lr_scheduler, torch.optim.lr_scheduler),
        (rl.data, torch.utils.data),
    ):
        for name in ours.__all__:
            mine, other = getattr(ours, name), getattr(theirs, name, None)
            if name in public_layers() - CONTAINERS and other is not None:
                # PyTorch's recurrent layers hide their arguments behind `*args`.
                if not issubclass(other, torch.nn.RNNBase):
                    yield pytest.param(mine.__init__, other.__init__, id=name)
                yield pytest.param(mine.forward, other.forward, id=f"{name}.forward")
            elif isinstance(other, type) and ours is not nn and "__init__" in vars(mine):
                yield pytest.param(mine.__init__, other.__init__, id=name)
            elif inspect.isfunction(other) and "args" not in inspect.signature(other).parameters:
                yield pytest.param(mine, other, id=name)


@pytest.mark.parametrize(("ours", "theirs"), list(shared_callables()))
def test_a_ported_call_means_the_same_or_raises(ours, theirs):
    """What we take by position is where PyTorch has it, and no default differs."""
    known = inspect.signature(theirs).parameters
    for position, mine in enumerate(inspect.signature(ours).parameters.values()):
        name = TORCH_KEYWORDS.get(mine.name, mine.name)
        if mine.kind is mine.POSITIONAL_OR_KEYWORD and position > ("self" in known):
            assert list(known).index(name) == position
        if name in known and mine.default is not mine.empty and not callable(mine.default):
            assert mine.default == known[name].default or name in OTHER_DEFAULTS


LARGE = [
    Case("Linear", (100, 400), {}),
    Case("Embedding", (100, 50, 3), {}),
    Case("Conv2d", (32, 400, 3), {"groups": 4}),
    Case("ConvTranspose2d", (32, 400, 3), {"groups": 4}),
    Case("BatchNorm2d", (4,), {}),
    Case("LayerNorm", (4,), {}),
    Case("PReLU", (4,), {}),
    Case("GRUCell", (20, 150), {}),
    Case("LSTM", (20, 100), {"proj_size": 30}),
    Case("MultiheadAttention", (400, 2), {"add_bias_kv": True, "kdim": 30}),
    Case("Transformer", (400, 2, 1, 1, 400), {}),
]


def assert_alike(ours, theirs):
    """The quantiles of at least 400 draws agree to within sampling error."""
    levels = [0.1, 0.3, 0.5, 0.7, 0.9]
    slack = 10 * theirs.std() / np.sqrt(theirs.size)
    assert_allclose(np.quantile(ours, levels), np.quantile(theirs, levels), atol=slack)
    assert_allclose(ours.std(), theirs.std(), atol=slack / 2)


@pytest.mark.parametrize("case", LARGE, ids=str)
def test_initial_values_are_distributed_alike(case):
    rl.random.seed(0)
    torch.manual_seed(0)
    ours, theirs = (Side(library, None, 0).real(case).state_dict() for library in (rl, torch))
    for name, expected in theirs.items():
        assert_alike(ours[name].numpy(), expected.numpy())


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("uniform_", {"a": -1, "b": 3}),
        ("normal_", {"mean": 2, "std": 3}),
        ("trunc_normal_", {"mean": 0.5, "std": 2, "a": -1, "b": 4}),
        ("trunc_normal_", {"std": 0.02}),
        ("xavier_uniform_", {"gain": 2}),
        ("xavier_normal_", {}),
        ("kaiming_uniform_", {"a": 0.5}),
        ("kaiming_normal_", {"mode": "fan_out", "nonlinearity": "tanh"}),
        ("orthogonal_", {"gain": 3}),
    ],
)
def test_initialiser_draws_alike(name, options):
    rl.random.seed(0)
    torch.manual_seed(0)
    ours, theirs = (
        getattr(x.nn.init, name)(x.empty((60, 40, 3, 3)), **options) for x in (rl, torch)
    )
    assert_alike(ours.numpy(), theirs.numpy())

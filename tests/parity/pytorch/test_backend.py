"""What `torch.compile` promises besides values: memory, draws, shapes, options and training."""

import copy
import gc
import subprocess
import sys
import weakref

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import rushlight as rl
from rushlight.pytorch import freezing
from rushlight.runtime.execution import counters


def compiled(function, dynamic=None, **options):
    return torch.compile(function, backend="rushlight", dynamic=dynamic, options=options)


def test_rushlight_itself_imports_no_pytorch():
    program = "import sys, rushlight.nn, rushlight.pytorch; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_graph_is_one_program_of_fused_kernels():
    function = compiled(lambda x, w, b: F.gelu(F.linear(x, w, b)).softmax(-1))
    inputs = torch.randn(64, 32), torch.randn(48, 32), torch.randn(48)
    before = counters.plans_run
    with rl.profile() as profile:
        function(*inputs)
    assert counters.plans_run == before + 1 and len(profile.kernels) == 2


def sharing(tensors):
    places = [x.untyped_storage().data_ptr() for x in tensors]
    return [places.index(place) for place in places]


@pytest.mark.parametrize("dynamic", [False, True])
def test_outputs_have_the_strides_and_share_the_memory_that_they_do_in_eager_mode(dynamic):
    def function(x, image, w):
        y = x * 2
        views = y[1:, ::2], y.T, y[0].expand(3, -1), x[1], y.as_strided((2,), (3,), 1)
        twins = x.clone(), x[0].clone(), x[0].sin(), x[0].sin()
        return x, y, *views, *twins, F.conv2d(image, w), F.conv2d(image.contiguous(), w)

    image = torch.randn(2, 3, 5, 6).contiguous(memory_format=torch.channels_last)
    inputs = torch.randn(7, 9)[1:, ::2].T, image, torch.randn(4, 3, 2, 2)
    found, expected = compiled(function, dynamic)(*inputs), function(*inputs)
    assert_close(found, expected, check_stride=True)
    assert sharing(found) == sharing(expected)


def test_writes_reach_inputs_through_views_and_across_graph_breaks():
    def function(x, alias):
        x[0].mul_(2)
        alias.add_(1)
        torch._dynamo.graph_break()
        x[x > 3] = 0
        return x.sum() if x.sum() > 0 else -alias.sum()

    ours, theirs = torch.arange(6.0).reshape(2, 3), torch.arange(6.0).reshape(2, 3)
    assert_close(compiled(function)(ours, ours[:, 1]), function(theirs, theirs[:, 1]))
    assert_close(ours, theirs)


def test_lazily_conjugated_and_negated_inputs_have_their_values():
    z = torch.randn(4, dtype=torch.complex64).conj()
    assert_close(compiled(lambda z, x: z * 2 + x)(z, z.imag), z * 2 + z.imag)


def test_a_write_through_data_is_seen_however_often_the_weights_were_used():
    model, x = nn.Linear(64, 64), torch.randn(8, 64)
    function = compiled(model)
    with torch.no_grad():
        for _ in range(8):
            function(x)
        model.weight.data.mul_(2)
        assert_close(function(x), model(x))


class Scaled(nn.Linear):
    def forward(self, x):
        return F.linear(x, self.weight / self.weight.norm(), self.bias), self.bias.exp()


@torch.no_grad()
def test_frozen_weights_are_worked_on_once_for_each_model_and_freed_with_it():
    models, x, kept = [Scaled(64, 64), Scaled(64, 64)], torch.randn(8, 64), len(freezing._constants)
    for model in models:
        compiled(model, freeze=True)(x)[1].zero_()
    for model in models:
        with rl.profile() as profile:
            assert_close(compiled(model, freeze=True)(x), model(x))
        assert len(profile.kernels) == 1
    model.load_state_dict(models[0].state_dict())
    assert_close(compiled(model, freeze=True)(x), models[0](x))
    del model, models
    torch.compiler.reset()
    gc.collect()
    assert len(freezing._constants) <= kept


def test_draws_are_those_of_eager_mode_and_split_no_program():
    def function(x):
        y = F.dropout(x.T.sin(), 0.3) + F.dropout1d(x.T[None].cos(), 0.5)
        return y + torch.rand(y.shape)

    def noisy(x):
        return torch.randn_like(x) * x - torch.randn_like(x) + torch.bernoulli(x.sigmoid())

    x = torch.randn(40, 30, requires_grad=True)
    for each, programs in [(function, 1), (noisy, 2)]:
        results = []
        for run in (each, compiled(each)):
            torch.manual_seed(3)
            before, y = counters.plans_run, run(x)
            runs = counters.plans_run - before
            results.append([y, *torch.autograd.grad(y.sum(), x), torch.rand(3)])
        assert_close(*results)
        assert runs == programs


def lacking(x):
    return torch.special.zeta(x.exp() + 1, 2).T.cos() + torch.special.zeta(x.abs() + 2, 3).T


def test_an_operator_that_is_lacking_runs_in_pytorch_with_a_warning():
    x = torch.randn(3, 4)
    with pytest.warns(UserWarning, match="aten.special_zeta") as caught:
        assert_close(compiled(lacking)(x), lacking(x))
    assert len([x for x in caught if "Rushlight" in str(x.message)]) == 1


def test_a_fallback_in_the_backward_pass_can_read_what_was_saved_in_another_layout():
    def function(x, w):
        return F.conv2d(x, w).flatten(1).logcumsumexp(1).sum() + F.conv2d(x, w).cummax(2)[0].sum()

    x, w = torch.randn(2, 3, 5, 5), torch.randn(4, 3, 2, 2, requires_grad=True)
    with pytest.warns(UserWarning, match="Rushlight cannot run"):
        found = torch.autograd.grad(compiled(function)(x, w), w)
    assert_close(found, torch.autograd.grad(function(x, w), w), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("function", "place", "options", "message"),
    [
        (lacking, "cpu", {"strict": True}, "cannot run aten.special_zeta"),
        (torch.sin, "meta", {"strict": True}, "the device 'meta'"),
        (torch.sin, "cpu", {"frozen": True}, "no 'frozen'"),
        (torch.sin, "cpu", {"strict": "no"}, "True or False"),
    ],
)
def test_refusals_name_their_cause(function, place, options, message):
    with pytest.raises(RuntimeError, match=message):
        compiled(lambda x: function(x), **options)(torch.ones(2, 2, device=place))


def test_autocast_gives_eager_modes_dtypes_and_nearly_its_values():
    model = nn.Sequential(nn.Conv1d(4, 8, 3), nn.GELU(), nn.Linear(14, 16), nn.LayerNorm(16))
    x, results = torch.randn(2, 4, 16), []
    for run in (model, compiled(model)):
        with torch.autocast("cpu"):
            y = run(x)
        results.append([y, *torch.autograd.grad(y[..., 0].sum(), [*model.parameters()])])
    assert_close(*results, rtol=0.05, atol=0.1)


def test_a_16_bit_product_is_rounded_wherever_that_can_be_seen():
    def function(x, w, bias):
        return (x @ w).float(), x @ w.T == x, torch.addmm(bias, x, w), (w @ x).relu() + 1

    # The sums are exact in float32, and most need more than bfloat16's eight bits.
    given = [torch.randint(-40, 40, shape).bfloat16() for shape in [(32, 32), (32, 32), (32,)]]
    assert_close(compiled(function)(*given), function(*given), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize("affine", [True, False])
def test_frozen_batch_norm_is_one_scale_and_shift_that_follow_new_statistics(dtype, affine):
    model = nn.Sequential(nn.Conv2d(16, 16, 1), nn.BatchNorm2d(16, affine=affine)).to(dtype).eval()
    x = torch.randn(2, 16, 5, 5, dtype=dtype).to(memory_format=torch.channels_last)
    run, close = (
        compiled(model, freeze=True),
        {"rtol": 0.03, "atol": 0.03} if dtype.itemsize == 2 else {},
    )
    with torch.no_grad():
        for _ in range(2):
            model[1].running_mean.normal_()
            model[1].running_var.uniform_(0.5, 2)
            run(x)
            with rl.profile() as profile:
                assert_close(run(x), model(x), **close)
            assert len(profile.kernels) == 1
    gradients = [torch.autograd.grad(f(x).sum(), model[0].weight) for f in (run, model)]
    assert_close(*gradients, rtol=0.05, atol=0.1)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(20, 8, padding_idx=0), nn.Linear(8, 20)
        self.head.weight = self.embedding.weight
        self.body = nn.Sequential(
            nn.Conv1d(8, 8, 3, padding=1, bias=False), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.2)
        )

    def forward(self, ids):
        x = self.body(self.embedding(ids).mT).mT[:, None]
        return self.head(F.scaled_dot_product_attention(x, x, x, is_causal=True).mean((1, 2)))


def train(model, run, shapes):
    torch.manual_seed(1)
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9), []
    for shape in shapes:
        ids = torch.randint(20, shape)
        loss = F.cross_entropy(run(ids), ids[:, 0])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses, model.state_dict()


def test_training_on_changing_shapes_follows_eager_mode_and_seldom_plans():
    ours, shapes = Classifier(), [*[(6, length) for length in range(17, 32)], (3, 20)]
    theirs, before = copy.deepcopy(ours), counters.plans_made
    found = train(ours, compiled(ours, dynamic=True, strict=True), shapes)
    assert_close(found, train(theirs, theirs, shapes), rtol=1e-3, atol=1e-4)
    assert counters.plans_made - before <= 10


def test_a_call_keeps_no_tensor_alive():
    function, x = compiled(lambda x: x.sin().cos()), torch.randn(5, requires_grad=True)
    function(x).sum().backward()
    gc.disable()
    try:
        given = x * 2
        y = function(given)
        y.sum().backward()
        watched = [weakref.ref(z.untyped_storage()) for z in (given, y)]
        del given, y
        assert [z() for z in watched] == [None, None]
    finally:
        gc.enable()


def test_outputs_that_require_gradients_can_be_written_to():
    def function(x):
        return F.pixel_shuffle(x, 2), x @ x[0, 0], F.linear(x, x[0, 0])

    x, results = torch.randn(2, 4, 3, 3, requires_grad=True), []
    for run in (function, compiled(function)):
        results.append(torch.autograd.grad(sum(y.relu_().sum() for y in run(x)), x))
    assert_close(*results)


@pytest.mark.parametrize("settings", [{"bias": False}, {"dropout": 0.3, "batch_first": True}])
def test_an_lstm_is_a_loop_and_not_unrolled(settings):
    model, results = nn.LSTM(3, 4, 2, **settings), []
    x = torch.randn(5, 5, 3, requires_grad=True)
    for run in (model, compiled(model)):
        torch.manual_seed(1)
        with torch._dynamo.config.patch(allow_rnn=True), rl.profile() as profile:
            y, (_, cell) = run(x)
        results.append([y, *torch.autograd.grad(y.sum() + cell.sum(), [x, *model.parameters()])])
    assert_close(*results)
    assert [kernel.kind for kernel in profile.kernels].count("recurrence") == 2


@pytest.mark.parametrize("norm_first", [False, True])
@torch.inference_mode()
def test_an_encoder_layers_fast_path_is_lowered(norm_first):
    activation = "gelu" if norm_first else "relu"
    layer = nn.TransformerEncoderLayer(
        8, 2, 16, 0, activation, batch_first=True, norm_first=norm_first
    )
    for weight in layer.eval().parameters():
        weight.normal_(std=0.5)
    x, padding = torch.randn(3, 4, 8), torch.arange(4) >= torch.tensor([[4], [2], [0]])
    causal = torch.ones(4, 4, dtype=torch.bool).triu(1)
    for masks in [(causal, None), (None, padding)] if norm_first else [(), (causal, padding)]:
        assert_close(compiled(layer)(x, *masks), layer(x, *masks), equal_nan=True)


def test_checkpointing_repeats_its_draws():
    def function(x):
        y = checkpoint(lambda x: F.dropout(x.sin(), 0.5).cos(), x, use_reentrant=False)
        return F.dropout(y, 0.5)

    x, results = torch.randn(9, 9, requires_grad=True), []
    for run in (function, compiled(function)):
        torch.manual_seed(1)
        results.append([y := run(x), *torch.autograd.grad(y.sum(), x), torch.rand(2)])
    assert_close(*results)

import json
import sys
import tracemalloc
from xml.etree import ElementTree

import pytest

import rushlight as rl
from rushlight import nn
from rushlight.backends.cpu import jit
from rushlight.backends.cpu.backend import CpuBackend
from rushlight.compiler.program import Peaks
from rushlight.ir.errors import TraceError
from rushlight.ir.modes import setting
from rushlight.runtime import cache
from rushlight.runtime.execution import counters, kernel_timer


def here(offset=0):
    return f"{__file__}:{sys._getframe(1).f_lineno + offset}"


def stored(*shape):
    return rl.random.normal(size=shape).materialize()


def test_explain_lists_the_kernels_and_runs_nothing(device):
    x, w = stored(32, 64), stored(64, 48)
    y = nn.functional.softmax(rl.tanh(x @ w), axis=1)
    ran = counters.plans_run
    plan = rl.explain(y)
    assert counters.plans_run == ran and not y.is_materialized
    assert [kernel.kind for kernel in plan.kernels] == ["contraction", "row"]
    header, first, second, total = str(plan).splitlines()
    assert header.endswith("ends because") and first.endswith(plan.kernels[0].reason)
    assert "contract" in first and "max" in second and total.startswith("2 kernels")
    assert rl.explain(y.materialize()).kernels == [] and "nothing" in str(rl.explain(y))


def test_explain_predicts_the_memory_that_a_run_takes(monkeypatch):
    from rushlight.backends import host
    from rushlight.backends.cpu import backend

    x, w = stored(4096, 64), stored(64, 64)

    def program():
        h = x
        for _ in range(4):
            h = h + rl.tanh(h @ w) @ w
        return h

    program().materialize()
    y = program()
    plan = rl.explain(y)
    # Without memory left over from earlier runs, all that this one needs is newly allocated.
    monkeypatch.setattr(backend._arenas, "idle", [])
    monkeypatch.setattr(host._Lease, "pool", host._BlockPool())
    tracemalloc.start()
    y.materialize()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert plan.peak_bytes == plan.arena_bytes + y.size * 4
    assert plan.arena_bytes >= y.size * 4
    assert plan.peak_bytes <= peak <= plan.peak_bytes * 1.1


def kernels_run(*tensors):
    seen = []
    with setting(kernel_timer, lambda _, kernel, *times: seen.append(kernel)):
        rl.materialize(*tensors)
    return seen


def described(kernels):
    return [
        (x.kind, x.shape, x.body, [(a.block.index, a.strides) for a in x.reads]) for x in kernels
    ]


def levels(plan):
    return plan.graph, plan.stages, plan.loops, plan.llvm


def test_explain_follows_a_weight_as_it_becomes_prepacked():
    x, w, packs = stored(8, 64), stored(96, 64), []
    for _ in range(7):
        plan = rl.explain(y := rl.tanh(x @ w.T))
        *packing, product = kernels_run(y)
        assert described([product]) == described(plan.kernels)
        assert len(packing) == str(plan).count("1 to be packed first")
        assert product.product.is_in_panels == ("prepacked(arg" in plan.loops)
        packs += packing
    assert len(packs) == 1 and str(plan).endswith("reads 1 prepacked weight")


@pytest.mark.parametrize("is_shared", [False, True])
def test_explain_shows_a_write_in_place_if_there_will_be_one(is_shared):
    w = stored(64, 64)
    address, others = w._node.data.address, [w.numpy()] * is_shared
    before = w.max()
    w *= 2
    plan = rl.explain(w)
    assert described(kernels_run(w)) == described(plan.kernels) and before.is_materialized
    assert ("overwrites 1 tensor" in str(plan)) == ("over arg0" in plan.loops) == (not others)
    assert (w._node.data.address == address) == (not others)


def test_explaining_changes_nothing_about_later_runs():
    def runs(look):
        x, w = stored(8, 64), stored(96, 64)
        for _ in range(3):
            look(y := x @ w.T)
        seen = [kernels_run(x @ w.T) for _ in range(6)]
        y = x @ w.T
        w -= 1
        look(w)  # This plan would overwrite a weight that has a prepacked copy.
        buffer = y._node.inputs[1].inputs[0].data
        state = buffer.layout, buffer.uses, len(buffer.copies or ()), buffer.claim
        del buffer
        return [*map(described, (*seen, kernels_run(y), kernels_run(w)))], state

    assert runs(lambda x: levels(rl.explain(x))) == runs(lambda x: None)


def test_a_constant_weight_is_explained_as_it_will_be_overwritten():
    x, w = stored(8, 64), stored(96, 64)
    for _ in range(6):
        (x @ w.T).materialize()
    y = x @ w.T
    w -= 1
    plan = rl.explain(y, w)
    assert described(kernels_run(y, w)) == described(plan.kernels)
    assert "overwrites" in str(plan) and "prepacked" not in str(plan)


def assorted(x, rows):
    """Work with each kind of kernel, and each way of addressing memory."""
    z = rl.tanh(x @ x.T)
    z[rows] += rl.arange(8)
    z = rl.sort(rl.cumulative_sum(z[:, ::-1], axis=0)).reshape(1, 1, 8, 8)
    z = nn.functional.scaled_dot_product_attention(z, z, z)[0, 0]
    return rl.scan(lambda old, row, _: ([rl.tanh(old[0] + row[0])], []), [z[0]], [z])[0][0]


def test_the_llvm_ir_is_what_a_run_compiles_and_explaining_compiles_none(monkeypatch):
    x, rows = stored(8, 16), rl.tensor([1, 2]).materialize()
    (x + 1).materialize()  # Load the runner, which is no part of a plan.
    y, compiled, function = assorted(x, rows), [], jit.object_codes

    def noting(irs, *options):
        return function([compiled.append(ir) or ir for ir in irs], *options)

    monkeypatch.setattr(jit, "object_codes", noting)
    jit.routine.cache_clear()
    cache.clear()
    made, texts = counters.plans_made, levels(rl.explain(y))
    assert not compiled and counters.plans_made == made
    assert texts == levels(rl.explain(y)) and "0x" not in "".join(texts[:3])
    assert "graph @graph1(" in texts[0] and "for (turn<8)" in texts[1] and "sort{" in texts[2]
    y.materialize()
    assert all(ir in texts[3] for ir in compiled)
    assert texts[3].count("target triple") == len(set(compiled))
    assert levels(rl.explain(y)) == ("", "", "", "")


def test_explain_refuses_a_value_that_escaped_from_a_transform():
    escaped = []
    rl.vmap(lambda x: escaped.append(x + 1) or x)(stored(2, 3))
    with pytest.raises(TraceError, match="inside a transformed function"):
        rl.explain(*escaped)


def test_the_drawing_shows_names_as_text():
    x, name = stored(8, 8), '<script>"&'
    plan = rl.explain(**{name: (square := x @ x) @ x, "\0": square})
    svg = "{http://www.w3.org/2000/svg}"
    texts = [text.text for text in ElementTree.fromstring(plan.svg()).iter(f"{svg}text")]
    assert name in texts and sum("contraction" in text for text in texts) == 2
    assert "<script>" not in plan._repr_html_() and "<table>" in plan._repr_html_()


def test_explain_refuses_what_is_not_one_plan():
    with pytest.raises(TypeError, match="not list"):
        rl.explain([rl.ones(2)])
    with pytest.raises(RuntimeError, match="several devices"):
        rl.explain(rl.exp(stored(2)).to("reference") + 1)
    with pytest.raises(TraceError):
        rl.compile(rl.explain)(rl.ones(2))


@pytest.mark.parametrize("wrapper", [lambda f: f, rl.compile], ids=["plain", "compiled"])
def test_profile_gives_each_kernel_its_rate_and_line(wrapper, tmp_path):
    x, w, total = stored(32, 64), stored(64, 48), rl.zeros(48).materialize()

    @wrapper
    def f():
        y = x @ w
        total[...] = nn.functional.softmax(y, axis=1).max(axis=0)

    with rl.profile() as p:
        for _ in range(3):
            f()
            total.materialize()
    (product,) = [kernel for kernel in p.kernels if kernel.kind == "contraction"]
    assert (product.source, product.calls, product.flops) == (here(-8), 3, 2 * 32 * 64 * 48)
    assert {kernel.source for kernel in p.kernels} == {here(-9), here(-8)}
    assert product.gflops == pytest.approx(product.flops * 3 / product.seconds / 1e9)
    assert product.gbytes > 0 and p.seconds <= p.wall_seconds
    assert product.source.rpartition("/")[2] in str(p) and "GFLOP/s" in p._repr_html_()

    p.export_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert len(events) == 3 * len(p.kernels)
    assert sum(event["dur"] for event in events) == pytest.approx(p.seconds * 1e6)


def test_profile_tells_apart_lines_that_share_a_plan_and_ends_with_its_block():
    x = stored(16)
    with rl.profile() as p:
        rl.exp(x).materialize()
        rl.exp(x).materialize()
    rl.exp(x).materialize()
    assert {(k.source, k.calls) for k in p.kernels} == {(here(-3), 1), (here(-2), 1)}


@pytest.mark.parametrize("wrapper", [lambda f: f, rl.compile], ids=["plain", "compiled"])
def test_detect_anomaly_names_the_line_that_made_a_nan(device, wrapper):
    @wrapper
    def f(x):
        y = rl.sqrt(x - 2)
        return y * 2

    assert rl.isnan(f(rl.tensor([1.0]))).item()
    with rl.detect_anomaly():
        assert f(rl.tensor([6.0])).item() == 4
        with pytest.raises(FloatingPointError, match=f"sqrt at {here(-6)} made a NaN"):
            f(rl.tensor([1.0]))


def test_detect_anomaly_tells_a_nan_that_came_from_outside(device):
    x = rl.tensor([1.0, float("nan")])
    with (
        rl.detect_anomaly(),
        pytest.raises(FloatingPointError, match="multiply .* was given a NaN"),
    ):
        x * 2


def test_detect_anomaly_names_the_forward_line_of_a_nan_gradient(device):
    x = rl.tensor([0.0, 1.0], requires_grad=True)
    with rl.detect_anomaly():
        y = nn.functional.softmax(x, axis=0)
        y = rl.sqrt(y - 0 * y - y.detach())
        with pytest.raises(FloatingPointError, match=rf"the gradient of \w+ at {here(-1)} made"):
            y.backward()
    assert x.grad is None
    y.backward()
    assert rl.isnan(x.grad).all().item()


def test_detect_anomaly_leaves_a_sound_step_unchanged(device):
    def gradient():
        x = rl.tensor([[0.5, 1.0]], requires_grad=True)
        rl.vmap(lambda row: nn.functional.layer_norm(row, (2,)) * rl.exp(row))(x).backward()
        return x.grad.tolist()[0]

    with rl.detect_anomaly():
        found = gradient()
    assert found == pytest.approx(gradient(), rel=1e-4)


def test_the_architecture_page_shows_what_the_printers_give(pytestconfig):
    page = (pytestconfig.rootpath / "docs" / "architecture.md").read_text(encoding="utf-8")
    y = rl.relu(stored(64, 32) @ stored(32, 16) + stored(16))
    assert all(text in page for text in levels(rl.explain(y))[:3])


@pytest.mark.parametrize("wrapper", [lambda f: f, rl.compile], ids=["plain", "compiled"])
def test_profile_credits_a_gradient_to_its_forward_line_and_layer(wrapper):
    model = nn.Sequential(nn.Linear(16, 24), nn.Sequential(nn.Tanh(), nn.Linear(24, 8)))

    @wrapper
    def step(x):
        y = model(x)
        (y * y).sum().backward()

    x = stored(32, 16)
    with rl.profile() as p:
        step(x)
        rl.materialize(*(parameter.grad for parameter in model.parameters()))
    products = [kernel for kernel in p.kernels if kernel.kind == "contraction"]
    assert {kernel.source for kernel in products} == {here(-8)}
    assert sorted((kernel.layer, kernel.is_gradient) for kernel in products) == [
        *(("0 (Linear)", is_gradient) for is_gradient in (False, True)),
        *(("1.1 (Linear)", is_gradient) for is_gradient in (False, True, True)),
    ]
    assert f"gradient of {here(-13).rpartition('/')[2]} 1.1 (Linear)" in str(p)


def test_profile_sets_each_kernel_beside_its_limit(monkeypatch):
    monkeypatch.setattr(CpuBackend, "peaks", lambda self, nbytes: Peaks(1e9, 1e8))
    x = stored(512, 512)
    with rl.profile() as p:
        rl.materialize(x @ x, x + 1, rl.sort(x))
    limits = {kernel.kind: kernel.limit for kernel in p.kernels}
    assert limits == {
        "contraction": (pytest.approx(512**3 / 1e9), "arithmetic"),
        "map": (pytest.approx(2 * 4 * 512**2 / 1e8, rel=1e-3), "memory"),
        "library": None,
    }
    for kernel in p.kernels:
        assert kernel.efficiency == (kernel.limit and kernel.limit.seconds / kernel.seconds)


def test_the_processors_peaks_are_measured_once():
    first = CpuBackend().peaks(1000)
    assert min(first) > 0 and CpuBackend().peaks(2000) == first

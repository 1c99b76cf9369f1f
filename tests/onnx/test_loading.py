"""What `load` refuses: the unsupported, the damaged, and paths that leave the folder."""

import re

import numpy as np
import onnx
import pytest

import rushlight as rl
from rushlight.io import FileFormatError
from rushlight.onnx.registry import OPERATORS
from tests.io.samples import damaged
from tests.onnx.models import build, saved


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model").mkdir()
    return tmp_path / "model" / "model.onnx"


def unary(nodes, opset=18):
    return build(f"(float[1, 1, 4] x) => (float[] y) {{ {nodes} }}", opset)


def branching(nodes):
    return unary(
        f"y = If(x) <then_branch = t () => (float[] a) {{ {nodes} }},"
        "else_branch = e () => (float[] b) { b = Neg(x) }>"
    )


def calling(nodes, attributes=""):
    return build(
        f"""(float[1] x) => (float[1] y) {{ y = local.F(x) }}
        <domain: "local", opset_import: ["" : 18, "local" : 1]>
        F {attributes} (a) => (b) {{ {nodes} }}"""
    )


def scaling():
    return build("(float[3] x) => (float[3] y) { y = Mul(x, w) }", w=np.float32([1, 2, 3]))


def refused(path, cause):
    with pytest.raises(FileFormatError, match=f"model.onnx.*{cause}"):
        rl.onnx.load(path)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (unary("a = Det(x) y = vendor.Magic(a)"), "operator Det is not.*vendor.Magic is not"),
        (unary("y = Relu <slope = 1.0> (x)"), "attribute slope of Relu"),
        (unary("y = QuantizeLinear <precision = 10> (x, x)", 23), "attribute precision"),
        (unary('y = Pad <mode = "mirror"> (x, x)'), "mode of Pad is not supported as 'mirror'"),
        (unary('y = RNN <activations = ["Elu"]> (x, x, x)'), "activations of RNN.*'Elu'"),
        (unary("y = Cast <to = 17> (x)"), "FLOAT8E4M3FN"),
        (unary("y, m, v = BatchNormalization(x, x, x, x, x)"), "output running_mean"),
        (branching("a = Det(x)"), "Det"),
        (unary("y = Relu(x)", 6), "opset 6, and the oldest supported is 7"),
        (unary("y = Relu(x)", 999), "opset 999"),
        (unary("y = Gelu(x)", 13), "opset 13 does not have"),
        (unary("y = Relu(z)"), r"node 'y' \(Relu\) that reads 'z', which no input"),
        (unary("a = Relu(x)"), "returns 'y', which no input"),
        (unary("y = Relu(x) y = Neg(x)"), r"\(Neg\) gives 'y', which has another source"),
        (
            unary("y = Neg(a) a = Add(x, b) b = Relu(a)"),
            r"cycle: 'a' \(Add\) -> 'b' \(Relu\) -> 'a'",
        ),
        (unary("y = Relu(y)"), "cycle: 'y'"),
        (branching("a = Neg(z)"), r"node 'a' \(Neg\) that reads 'z'"),
        (branching("a = Neg(y)"), r"cycle: 'y' \(If\)"),
        (branching("a = Neg(b)"), "reads 'b'"),
        (calling("b = Add(a, x)"), "function F has a node.*reads 'x'"),
        (calling("b = Neg(c) c = Neg(b)"), "cycle"),
        (calling("b = local.F(a)"), "[Cc]ycl.*F"),
        (calling("b = local.F(a)", "<k: int = 1>"), "calls itself, among F"),
        (unary("y = Add(x)"), "1 inputs"),
        (unary("y = Concat(x, x)"), "lacks its attribute axis"),
        (unary("y = Softmax <axis = 1.5> (x)"), "wrong type"),
        (build("(string[1] x) => (string[1] y) { y = Identity(x) }"), "STRING"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_run_is_refused_by_name(model, cause, path):
    refused(saved(model, path), cause)


def test_the_manual_lists_the_operators(pytestconfig):
    page = (pytestconfig.rootpath / "docs" / "models.md").read_text(encoding="utf-8")
    cells = re.findall(r"^\| [\w ]+ \| (.+) \|$", page.split("\n#")[-1], re.MULTILINE)[1:]
    assert sorted(", ".join(cells).split(", ")) == sorted(
        [*(name for name in OPERATORS if name[0].isupper()), "Constant"]
    )


def test_other_kinds_of_file_are_refused(path):
    rl.save({"w": rl.ones(3)}, path)
    refused(path, "not an ONNX model")
    with pytest.raises(FileFormatError, match="rl.onnx.load"):
        rl.load(saved(scaling(), path))


def test_a_false_shape_is_refused(path):
    model = scaling()
    model.graph.initializer[0].dims[0] = 2**40
    refused(saved(model, path), "'w' does not hold the shape")


def with_external_data(path, **details):
    onnx.save(scaling(), path, save_as_external_data=True, location="data", size_threshold=0)
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = str(details.get(entry.key, entry.value))
    return saved(model, path)


def test_external_data_is_read_once(path, device):
    model = rl.onnx.load(with_external_data(path))
    path.with_name("data").write_bytes(b"")
    assert model([2, 2, 2]).tolist() == [2, 4, 6]
    refused(path, "claims 12 bytes from 0, but data has 0")


@pytest.mark.parametrize(
    ("details", "cause"),
    [
        ({"location": "../outside"}, "leads out of its folder"),
        ({"location": "link"}, "leads out of its folder"),
        ({"location": "{outside}"}, "not a path within its folder"),
        ({"location": "absent"}, "needs the file 'absent'"),
        ({"length": 2**40}, "needs 12 bytes"),
        ({"offset": -1}, "from -1"),
    ],
)
def test_external_data_stays_in_its_folder_and_its_file(details, cause, path):
    outside = path.parent.with_name("outside")
    outside.write_bytes(bytes(12))
    path.with_name("link").symlink_to(outside)
    details = {key: str(value).format(outside=outside) for key, value in details.items()}
    refused(with_external_data(path, **details), cause)


def test_damage_is_refused_or_runs_or_raises(path, rng):
    text = """(float[1, 1, 4] x) => (float[] y) {
        a = Conv <pads = [1, 1], strides = [2]> (x, w)
        b = MaxPool <kernel_shape = [2]> (a)
        c = Transpose <perm = [2, 0, 1]> (b)
        y = Reshape(c, shape)
    }"""
    whole = build(text, w=np.ones((2, 1, 3), np.float32), shape=[-1]).SerializeToString()
    outcomes = {"refused": 0, "raised": 0, "ran": 0}
    for contents in damaged(whole, rng, 900):
        path.write_bytes(contents)
        try:
            model = rl.onnx.load(path, device="reference")
        except FileFormatError as error:
            assert "model.onnx" in str(error)
            outcomes["refused"] += 1
            continue
        try:
            model(np.ones((1, 1, 4), np.float32)).numpy()
            outcomes["ran"] += 1
        except (ValueError, TypeError, IndexError):
            outcomes["raised"] += 1
    assert min(outcomes.values()) > 0

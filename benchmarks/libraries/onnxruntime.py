import warnings
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

from benchmarks import workloads

_OPTIONS = onnxruntime.SessionOptions()


def set_threads(count):
    _OPTIONS.intra_op_num_threads = count


def onnx_model(path, wrap=None):
    session = onnxruntime.InferenceSession(path, _OPTIONS, ["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)[0]


def _prepare(path, **inputs):
    run = partial(onnx_model(path), inputs)
    return run, run()


def minilm(arrays):
    path, tokens = hf_hub_download(workloads.MINILM_ONNX, "onnx/model.onnx"), arrays["tokens"]
    others = {"attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}
    yield "session", lambda: _prepare(path, input_ids=tokens, **others)


def resnet(arrays):
    import torch

    from benchmarks.libraries.pytorch import pretrained_resnet

    def prepare():
        model, example = pretrained_resnet(), torch.tensor(arrays["x"])
        with (
            TemporaryDirectory() as folder,
            warnings.catch_warnings(action="ignore", category=DeprecationWarning),
        ):
            path = Path(folder, "resnet18.onnx")
            torch.onnx.export(model, (example,), path, input_names=["x"], dynamo=False)
            return _prepare(path, x=arrays["x"])

    # PyTorch's idle threads would spin in this process while the session is timed.
    torch.set_num_threads(1)
    yield "session", prepare

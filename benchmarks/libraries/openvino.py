import openvino
import torch

from benchmarks.pytorch_models.architectures import ARCHITECTURES

settings = {"PERFORMANCE_HINT": "LATENCY"}


def set_threads(count):
    settings["INFERENCE_NUM_THREADS"] = count


class _FirstOutput(torch.nn.Module):
    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def pytorch_model(arrays, name, mode):
    def prepare():
        model, inputs = ARCHITECTURES[name].build(full=True)
        given = tuple(inputs.values())
        with torch.no_grad():
            converted = openvino.convert_model(
                _FirstOutput(model, [*inputs]), example_input=given, input=[x.shape for x in given]
            )
        precision = {"INFERENCE_PRECISION_HINT": "bf16" if mode == "bfloat16" else "f32"}
        compiled = openvino.Core().compile_model(converted, "CPU", {**settings, **precision})
        request, values = compiled.create_infer_request(), [x.numpy() for x in given]

        def run():
            return request.infer(values, share_inputs=True, share_outputs=True)[0]

        return run, run().copy()

    yield "converted", prepare

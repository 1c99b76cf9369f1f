"""The operators, a file for each family. Importing this package registers them."""

from rushlight.onnx.operators import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    control,
    convolution,
    creation,
    detection,
    indexing,
    integers,
    losses,
    movement,
    normalization,
    quantization,
    recurrent,
    reductions,
    resizing,
    signals,
)

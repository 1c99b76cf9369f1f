"""A ready-made training loop, with metrics, checkpoints and logs."""

from rushlight.train.callbacks import Callback, EarlyStopping
from rushlight.train.fitting import DivergedError
from rushlight.train.learner import Learner
from rushlight.train.metrics import (
    AUROC,
    Accuracy,
    ConfusionMatrix,
    FBeta,
    HammingLoss,
    Mean,
    Metric,
    Precision,
    Recall,
    TopKAccuracy,
)

__all__ = [
    "AUROC",
    "Accuracy",
    "Callback",
    "ConfusionMatrix",
    "DivergedError",
    "EarlyStopping",
    "FBeta",
    "HammingLoss",
    "Learner",
    "Mean",
    "Metric",
    "Precision",
    "Recall",
    "TopKAccuracy",
]

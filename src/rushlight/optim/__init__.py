"""Optimizers, learning-rate schedules and gradient clipping."""

from rushlight.nn.utils.clipping import clip_grad_norm_, clip_grad_value_
from rushlight.optim import lr_scheduler, swa_utils
from rushlight.optim.adam import Adam, Adamax, AdamW, NAdam, RAdam, SparseAdam
from rushlight.optim.adaptive import Adadelta, Adagrad, RMSprop, Rprop
from rushlight.optim.combined import Combined
from rushlight.optim.lbfgs import LBFGS
from rushlight.optim.matrices import Adafactor, Muon
from rushlight.optim.optimizer import Optimizer
from rushlight.optim.sgd import ASGD, SGD

__all__ = [
    "ASGD",
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Combined",
    "Muon",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "Rprop",
    "SparseAdam",
    "clip_grad_norm_",
    "clip_grad_value_",
    "lr_scheduler",
    "swa_utils",
]

"""`Learner`: a model, a loss and an optimizer, with the loop that trains them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from rushlight.array import api as rl
from rushlight.data.collate import map_columns, rebuilt
from rushlight.data.datasets import positive
from rushlight.data.loader import length_of
from rushlight.distributed.collectives import rank, world_size
from rushlight.ir.dtypes import DType
from rushlight.ir.errors import ShapeError
from rushlight.nn import CrossEntropyLoss, Module, NLLLoss
from rushlight.nn.functional.ledger import Ledger, unheard
from rushlight.nn.functional.losses.classification import count_labels
from rushlight.optim import Optimizer
from rushlight.optim.lr_scheduler import LRScheduler, OneCycleLR, ReduceLROnPlateau
from rushlight.tensors.autograd import is_grad_enabled
from rushlight.tensors.tensor import Tensor
from rushlight.train.batches import portions, require_batches, require_same_split
from rushlight.train.callbacks import Callback
from rushlight.train.classes import classes_of, require_classes
from rushlight.train.fitting import Fit
from rushlight.train.metrics import Mean, Metric
from rushlight.train.outcomes import Outcome, reading_of, tensors_in
from rushlight.train.reporting.plot import plot_history
from rushlight.train.reporting.progress import Display
from rushlight.train.state import checkpoints
from rushlight.train.state.folder import BEST
from rushlight.train.tally import Tally


class Learner:
    """Trains `model` on batches `(*inputs, target)` to lower `loss(model(*inputs), target)`.

    The loss is a mean over the batch, or a weighted sum of such means. For batches of another form,
    override `compute`.

    - `metrics`: `Metric` objects, or functions of the output and the target.
    - `step_scheduler` is stepped after each update, and `epoch_scheduler` after each epoch.
    - `accumulate` batches make one update, as if they were one batch.
    - `clip_norm` limits the norm of the gradients.
    - `monitor` names what makes an epoch the best: by default "valid_loss", or else "train_loss".
    - `folder` gets the checkpoints and logs: by default a new one under `runs/`.
    - `checkpoint_every` updates, besides each epoch, a checkpoint is saved.
    - `log_every` updates, the loss and the rate are logged.
    - `compile` replays each step with `rl.compile`.
    - `autocast=rl.bfloat16` runs the model and the loss under `rl.autocast`.
    """

    def __init__(
        self,
        model: Module,
        loss: Callable[..., Tensor],
        optimizer: Optimizer,
        *,
        metrics: Iterable[Metric | Callable[[Any, Any], Any]] = (),
        callbacks: Iterable[Callback] = (),
        step_scheduler: LRScheduler | None = None,
        epoch_scheduler: LRScheduler | None = None,
        accumulate: int = 1,
        clip_norm: float | None = None,
        monitor: str | None = None,
        folder: str | os.PathLike[str] | None = None,
        checkpoint_every: int | None = None,
        log_every: int = 50,
        tensorboard: bool = False,
        progress: bool = True,
        compile: bool = False,
        autocast: DType | None = None,
    ) -> None:
        self.model = _instance("model", model, Module)
        if isinstance(optimizer, list | tuple):
            raise TypeError("a Learner takes one optimizer. Pass rl.optim.Combined(*optimizers).")
        self.optimizer = _instance("optimizer", optimizer, Optimizer)
        if isinstance(loss, type) or not callable(loss):
            raise TypeError(
                f"loss must be a function, or a loss such as nn.MSELoss(); got {loss!r}"
            )
        self.loss = loss
        self.metrics = [_as_metric(metric) for metric in _several("metrics", metrics)]
        names = ["loss", *(metric.name for metric in self.metrics)]
        if len(set(names)) < len(names):
            raise ValueError(f"each metric needs a name of its own; got {names}. Pass name=.")
        self.callbacks = [
            _instance("a callback", x, Callback) for x in _several("callbacks", callbacks)
        ]
        if isinstance(step_scheduler, ReduceLROnPlateau):
            raise ValueError("ReduceLROnPlateau follows the monitor, so it is an epoch_scheduler")
        if isinstance(epoch_scheduler, OneCycleLR):
            raise ValueError("OneCycleLR counts updates, so it is a step_scheduler")
        self.step_scheduler, self.epoch_scheduler = step_scheduler, epoch_scheduler
        if clip_norm is not None and not clip_norm > 0:
            raise ValueError(f"clip_norm must be above zero; got {clip_norm}")
        self.accumulate, self.clip_norm = positive("accumulate", accumulate), clip_norm
        self.monitor = monitor
        self.folder = None if folder is None else Path(folder).expanduser()
        self.checkpoint_every = (
            None if checkpoint_every is None else positive("checkpoint_every", checkpoint_every)
        )
        self.log_every, self.tensorboard = positive("log_every", log_every), tensorboard
        self.compile, self.autocast = compile, autocast
        self._precision()  # A dtype that it cannot take raises now.
        # A launcher gives each rank a terminal, even when the job's output goes to a file.
        self.display = Display(progress and rank() == 0, plain=world_size() > 1)
        self.position = checkpoints.Position()
        self.tally = Tally(self.metrics)  # Of the epoch under way.
        self.epoch_random: dict[str, Any] = {}  # The generators' states when it began.
        self._classes: list[Any] = []  # Of the training data, if it names them.
        self.owns_folder = self.stopping = False

    @property
    def history(self) -> list[dict[str, Any]]:
        """A record of each finished epoch."""
        return self.position.history

    @property
    def device(self) -> str:
        """Where batches are sent: the device of the model's first parameter."""
        return next((x.device for x in self.model.parameters()), rl.get_default_device())

    def compute(self, batch: Any) -> tuple[Tensor, Any, Any]:
        """The loss of `batch`, and the output and the target for the metrics."""
        if not isinstance(batch, tuple) or len(batch) < 2:
            raise TypeError(
                f"a Learner needs batches (*inputs, target); got a {type(batch).__name__}"
                f"{' of one' if isinstance(batch, tuple) else ''}. "
                "For another form, subclass it and override compute(batch)."
            )
        # A mean that the model takes for itself must not pass for the one in `label_counts`.
        with unheard() if self._is_loss_one_layer() else nullcontext():
            output = self.model(*batch[:-1])
        return self.loss(output, batch[-1]), output, batch[-1]

    def outcome(self, batch: Any, factors: Tensor | None = None) -> Outcome:
        """`compute`, checked, and with only as much of it as the metrics need.

        `factors` multiply the loss's means over labels.
        """
        ledger = Ledger(tensors_in(batch), factors, probing=not is_grad_enabled())
        with ledger.open(by_hand=not self._is_loss_one_layer()), self._precision():
            loss, output, target = self.compute(batch)
            loss = ledger.with_quotients(loss)
        if not isinstance(loss, Tensor) or loss.shape:
            raise ShapeError(
                "the loss must be a tensor with no axes",
                got={"shape": loss.shape} if isinstance(loss, Tensor) else {"type": type(loss)},
                hint="Take its mean over the batch.",
            )
        means = ledger.means_in(loss)
        if not is_grad_enabled():
            loss = loss.detach()
        if not self.metrics:
            return Outcome(loss, means)
        reading = reading_of(ledger, output, target)
        output, target = map_columns(
            lambda x: x.detach() if isinstance(x, Tensor) else x, (output, target)
        )
        return Outcome(loss, means, output, target, reading)

    def label_counts(self, batches: list[Any]) -> list[list[Tensor]] | None:
        """What each batch's means over labels divide by, if its target alone tells."""
        if not self._is_loss_one_layer():
            return None
        loss: Any = self.loss
        counts = []
        for batch in batches:
            target: Any = batch[-1] if isinstance(batch, tuple) and batch else None
            has_mean = isinstance(target, Tensor) and target.dtype.is_integer
            counts.append(
                [count_labels(target, loss.weight, loss.ignore_index)] if has_mean else []
            )
        return counts

    def _is_loss_one_layer(self) -> bool:
        """Whether the loss is known to be one mean over the target's labels, and nothing else."""
        is_usual = getattr(self.compute, "__func__", None) is Learner.compute
        return is_usual and type(self.loss) in (CrossEntropyLoss, NLLLoss)

    def fit(
        self,
        train: Iterable[Any],
        valid: Iterable[Any] | None = None,
        *,
        epochs: int,
        resume: bool = False,
    ) -> list[dict[str, Any]]:
        """Train until the run has done `epochs` in all, and give its history.

        With `resume`, it goes on from the folder's last checkpoint, or starts if there is none.
        Ctrl-C saves a checkpoint. A loss that is not finite raises `DivergedError`.
        """
        for data in (train,) if valid is None else (train, valid):
            require_batches(data)
            require_same_split(data)
        classes = classes_of(train)
        require_classes(classes, valid)
        self._classes = classes
        Fit(self, train, valid, positive("epochs", epochs)).run(resume)
        return self.history

    def stop(self) -> None:
        """Have `fit` save and return, once the step or the epoch that called this has ended."""
        self.stopping = True

    def score(self, record: Mapping[str, Any]) -> float:
        """The monitored value in an epoch's `record`, signed so that higher is better."""
        key, sign = self.monitored("valid_loss" in record)
        return sign * float(record[key])

    def monitored(self, validating: bool) -> tuple[str, int]:
        """The key of the monitored value, and 1 if it should rise or -1 if it should fall."""
        parts = ("train", "valid") if validating else ("train",)
        rising = {"loss": False, **{m.name: m.higher_is_better for m in self.metrics}}
        choices = {f"{part}_{name}": rising[name] for part in parts for name in rising}
        key = self.monitor or f"{parts[-1]}_loss"
        if key not in choices:
            raise ValueError(f"cannot monitor {key!r}; this run has {list(choices)}")
        if choices[key] is None:
            raise ValueError(
                f"cannot monitor {key!r} without knowing which way is better. "
                "For a function, pass rl.train.Mean(function, higher_is_better=...)."
            )
        return key, 1 if choices[key] else -1

    def evaluate(
        self, data: Iterable[Any], *, until: Callable[[], object] | None = None
    ) -> dict[str, Any]:
        """The loss and the metrics over `data`, in evaluation mode.

        `until` is called after each batch, and ends the pass by returning true.
        """
        require_batches(data)
        require_classes(self._classes, data)
        tally = Tally(self.metrics)
        with self._evaluating(), self.display.bar("evaluating", length_of(data)) as bar:
            for batch, size, _ in portions(data, self.device):
                outcome = self.outcome(batch)
                rl.materialize(*outcome.numbers(), *tensors_in(outcome.output))
                tally.add(size, outcome)
                bar.advance(loss=tally.loss)
                if until is not None and until():
                    break
        return tally.results()

    def predict(self, data: Iterable[Any], *, labelled: bool = True) -> Any:
        """The model's outputs for all of `data` in its order, in evaluation mode.

        Unless `labelled` is off, the last of two or more fields is the target, and is left out.
        """
        require_batches(data)
        outputs = []
        with self._evaluating(), self.display.bar("predicting", length_of(data)) as bar:
            for batch, _, _ in portions(data, self.device, split=False):
                inputs = batch if isinstance(batch, tuple) else (batch,)
                inputs = inputs[:-1] if labelled and len(inputs) > 1 else inputs
                with self._precision():
                    output = self.model(*inputs)
                rl.materialize(*tensors_in(output))
                outputs.append(output)
                bar.advance()
        if not outputs:
            raise ValueError("the data gave no batches")
        return _joined(outputs)

    def load_best(self) -> None:
        """Give the model the weights of the best epoch."""
        if self.folder is None or not (self.folder / BEST).exists():
            raise FileNotFoundError(f"there is no {BEST} until an epoch has finished")
        self.model.load_state_dict(checkpoints.read(self.folder / BEST)["model"])

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """The curves as a Matplotlib figure, saved to `path` or as `curves.png` in the folder."""
        path = path or (self.folder and self.folder / "curves.png")
        return plot_history(self.history, path if rank() == 0 else None)

    def _precision(self) -> AbstractContextManager[None]:
        return nullcontext() if self.autocast is None else rl.autocast(self.autocast)

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        modes = [(module, module.training) for module in self.model.modules()]
        self.model.eval()
        try:
            with rl.no_grad():
                yield
        finally:
            for module, training in modes:  # Parents come first, so a frozen child stays so.
                module.train(training)


def _instance(role: str, value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"{role} must be an instance of {kind.__name__}; got {value!r}")
    return value


def _several(name: str, given: Iterable[Any]) -> Iterable[Any]:
    if not isinstance(given, Iterable) or isinstance(given, str):
        raise TypeError(f"{name} takes a list, even of one; got {given!r}")
    return given


def _as_metric(given: Any) -> Metric:
    if isinstance(given, Metric):
        return given
    if isinstance(given, type) or not callable(given):
        raise TypeError(f"a metric is a function, or such as rl.train.Accuracy(); got {given!r}")
    return Mean(given)


def _joined(outputs: list[Any]) -> Any:
    first = outputs[0]
    if isinstance(first, Mapping):
        return {key: _joined([output[key] for output in outputs]) for key in first}
    if isinstance(first, tuple):
        return rebuilt(first, [_joined(list(field)) for field in zip(*outputs, strict=True)])
    return rl.concat(outputs).materialize()

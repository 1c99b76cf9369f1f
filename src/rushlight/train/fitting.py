"""One call of `Learner.fit`: the epochs, and saving and restoring the run between steps."""

from __future__ import annotations

import math
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rushlight.array.chance import random
from rushlight.data.collate import map_columns
from rushlight.data.loader import Portion, length_of
from rushlight.data.seeding import draw_seed, stream_of
from rushlight.distributed.collectives import all_gather, barrier, broadcast, rank, world_size
from rushlight.distributed.parallel import broadcast_tensors
from rushlight.ir.errors import RushlightError
from rushlight.optim.lr_scheduler import ReduceLROnPlateau
from rushlight.train.batches import portions, set_epoch
from rushlight.train.state import checkpoints, generators
from rushlight.train.state.folder import BEST, LAST, Log, claim, locked, open_log
from rushlight.train.state.interrupts import Interrupts, act_on
from rushlight.train.stepping import make_step
from rushlight.train.tally import Meter, Tally

if TYPE_CHECKING:
    from rushlight.train.learner import Learner

# These are in each epoch's record, but would crowd its line on the screen.
_NOT_SHOWN = ("epoch", "step", "lr", "items_per_second", "cpu_percent", "peak_memory_bytes")


class DivergedError(RushlightError, FloatingPointError):
    """A loss or weights that are no longer finite."""


def _require_one_setup(learner: Learner) -> None:
    """Parts that belong to another model would go untrained or unsaved, without any error."""
    own = set(learner.model.parameters())
    groups = learner.optimizer.param_groups
    if strays := [x for group in groups for x in group["params"] if x not in own]:
        raise ValueError(
            f"{len(strays)} of the optimizer's parameters are not the model's. Make the optimizer "
            "from this model, and make anything else that learns an attribute of the model."
        )
    for schedule in (learner.step_scheduler, learner.epoch_scheduler):
        if schedule is not None and schedule.optimizer is not learner.optimizer:
            raise ValueError(f"the {type(schedule).__name__} schedules another optimizer")


class Fit:
    """The loop, and what it holds open. All that outlasts it belongs to the learner."""

    folder: Path

    def __init__(
        self, learner: Learner, train: Iterable[Any], valid: Iterable[Any] | None, epochs: int
    ) -> None:
        self.learner, self.train, self.valid, self.epochs = learner, train, valid, epochs
        self.monitor, sign = learner.monitored(valid is not None)
        _require_one_setup(learner)
        plateau = learner.epoch_scheduler
        if isinstance(plateau, ReduceLROnPlateau) and (plateau.mode == "max") != (sign > 0):
            raise ValueError(
                f"ReduceLROnPlateau has the wrong mode for {self.monitor}: {plateau.mode}"
            )
        self._resumed: generators.States | None = None  # Until the first epoch takes them up.
        self.step = make_step(learner)
        self.interrupts = Interrupts()
        self.log: Log | None = None  # Only rank 0 writes files.

    def run(self, resume: bool) -> None:
        learner = self.learner
        with ExitStack() as stack:
            self._begin(stack, resume)
            learner.stopping = False
            learner.model.train()
            for callback in learner.callbacks:
                callback.on_fit_start(learner)
            with self.interrupts:
                while learner.position.epoch < self.epochs and not learner.stopping:
                    self._epoch()
            if learner.stopping:
                learner.display.line(f"stopped early, after step {learner.position.step}")
            for callback in learner.callbacks:
                callback.on_fit_end(learner)

    def _begin(self, stack: ExitStack, resume: bool) -> None:
        """Take the folder, and go to where the run stands."""
        learner = self.learner
        if not resume and learner.position.epoch >= self.epochs:
            raise ValueError(
                f"this run has done {learner.position.epoch} epochs, and epochs={self.epochs} "
                "counts from its start. Pass a larger number to train on."
            )
        is_new = not learner.owns_folder
        if rank() == 0:
            learner.folder = folder = claim(learner.folder, resume or not is_new)
            stack.enter_context(locked(folder))
        self.folder = learner.folder = broadcast(learner.folder)
        log_size = None
        if resume and broadcast((self.folder / LAST).exists()):
            log_size, is_new = self._restore(checkpoints.read(self.folder / LAST)), False
            learner.display.line(f"resuming {self.folder} after step {learner.position.step}")
        else:
            learner.display.line(f"saving to {self.folder}")
        position = learner.position
        if position.batch and position.batches != length_of(self.train):
            raise ValueError(
                f"the run is inside an epoch of {position.batches} batches, "
                f"but this data has {length_of(self.train)}"
            )
        learner.owns_folder = True
        if rank() == 0:
            log = open_log(self.folder, log_size, position.step, learner.tensorboard)
            self.log = stack.enter_context(log)
        if is_new:
            broadcast_tensors([*learner.model.parameters(), *learner.model.buffers()])
            # Ranks that were seeded alike must not share dropout masks. Rank 0 keeps its stream,
            # so that it shuffles as one process would.
            if rank() > 0:
                random.default_generator.set_state(stream_of(draw_seed(), rank()).get_state())
            self._save(LAST)

    def _epoch(self) -> None:
        learner, position = self.learner, self.learner.position
        title, meter = f"epoch {position.epoch + 1}/{self.epochs}", Meter()
        batches = self._batches()
        with learner.display.bar(title, position.batches, position.batch) as bar:
            while group := list(islice(batches, learner.accumulate)):
                self._update(group)
                meter.items += sum(portion.whole for portion in group)
                speed = meter.items_per_second
                bar.advance(len(group), loss=learner.tally.loss, items_per_second=speed)
                if self._pause(learner.checkpoint_every):
                    return
        effort = {"lr": position.rate, "items_per_second": meter.items_per_second}
        results = self._results()
        if not self._pause(save_every=None):  # A signal may have cut validation short.
            place = {"epoch": position.epoch + 1, "step": position.step}
            self._end_epoch(title, {**place, **results, **effort, **meter.costs()})

    def _batches(self) -> Iterator[Portion]:
        """What is left of this epoch's batches, with every generator where it should be by now."""
        learner, position = self.learner, self.learner.position
        found = self._generators()
        now, self._resumed = self._resumed or generators.states_of(found), None
        if position.batch:
            # A sampler or a stream has to make the same draws on its way to this batch.
            generators.restore(found, learner.epoch_random)
        else:
            generators.restore(found, now)  # A callback may have made some anew.
            if position.seed is None:
                position.seed = broadcast(draw_seed(getattr(self.train, "generator", None)))
                position.batches = length_of(self.train)
            learner.epoch_random = generators.states_of(found)
        set_epoch(self.train, position.epoch)
        assert position.seed is not None
        # Workers draw ahead of the saved states, so only loading every batch again leads there.
        has_workers = bool(getattr(self.train, "num_workers", 0))
        reloads = has_workers and bool(generators.moved(learner.epoch_random, now))
        first = 0 if reloads else max(position.batch - 1, 0)
        batches = portions(self.train, learner.device, position.seed, first)
        deque(islice(batches, position.batch - first), maxlen=0)
        found = self._generators()
        if position.batch:
            drawn = generators.moved(learner.epoch_random, generators.states_of(found))
            generators.restore(found, {k: now[k] for k in now if not (reloads and k in drawn)})
        if missing := sorted(now.keys() - found.keys()):
            warnings.warn(
                f"the checkpoint has the generators {missing}, which this run has not made yet, "
                "so their draws will differ from an unbroken run's. Make them before fit.",
                stacklevel=2,
            )
        return batches

    def _update(self, group: list[Any]) -> None:
        learner, position = self.learner, self.learner.position
        position.rate = float(learner.optimizer.param_groups[0].get("lr", math.nan))
        total, outcomes = self.step(group)
        if not math.isfinite(loss := float(total)):
            raise self._diverged(f"the loss is {loss} at step {position.step + 1}")
        for portion, outcome in zip(group, outcomes, strict=True):
            learner.tally.add(portion.size, outcome)
        position.step, position.batch = position.step + 1, position.batch + len(group)
        if self.log and position.step % learner.log_every == 0:
            place = {"epoch": position.epoch + 1, "step": position.step}
            self.log.write("step", {**place, "loss": loss, "lr": position.rate})
        if learner.step_scheduler is not None:
            learner.step_scheduler.step()
        for callback in learner.callbacks:
            callback.on_step_end(learner, loss)

    def _pause(self, save_every: int | None) -> bool:
        """Save if it is due, or if any rank must stop; and say whether to stop."""
        learner, position = self.learner, self.learner.position
        signals, stops = zip(*all_gather((self.interrupts.received, learner.stopping)), strict=True)
        signal, learner.stopping = max(signals), any(stops)
        if signal or learner.stopping or (save_every and position.step % save_every == 0):
            self._save(LAST)
        if signal:
            learner.display.line(
                f"interrupted after step {position.step}; "
                f"resume=True goes on from {self.folder / LAST}"
            )
            act_on(signal)
        return learner.stopping

    def _results(self) -> dict[str, Any]:
        learner = self.learner
        results = {f"train_{name}": value for name, value in learner.tally.results().items()}
        broadcast_tensors(list(learner.model.buffers()))  # Batch norm's differ by rank.
        if self.valid is not None:
            # Whether and how a run is validated does not change how it trains.
            found = self._generators()
            states = generators.states_of(found)
            valid = learner.evaluate(
                self.valid, until=lambda: any(all_gather(self.interrupts.received))
            )
            results |= {f"valid_{name}": value for name, value in valid.items()}
            # The user's own generators go on, unless the validation is to be done again.
            is_cut_short = any(all_gather(self.interrupts.received))
            generators.restore(found if is_cut_short else generators.find({}), states)
        return results

    def _end_epoch(self, title: str, record: dict[str, Any]) -> None:
        learner, position = self.learner, self.learner.position
        position.epoch, position.batch, position.seed = position.epoch + 1, 0, None
        learner.tally = Tally(learner.metrics)
        if isinstance(learner.epoch_scheduler, ReduceLROnPlateau):
            learner.epoch_scheduler.step(record[self.monitor])
        elif learner.epoch_scheduler is not None:
            learner.epoch_scheduler.step()
        for callback in learner.callbacks:
            callback.on_epoch_end(learner, record)
        record = map_columns(lambda x: x.tolist() if hasattr(x, "tolist") else x, record)
        position.history.append(record)
        if self.log:
            self.log.write("epoch", record)
        learner.display.line(title, {k: v for k, v in record.items() if k not in _NOT_SHOWN})
        if (score := learner.score(record)) > position.best_score:
            position.best_score = score
            # The best goes first: after a crash between the two, the epoch is done again.
            self._save(BEST)
        self._pause(save_every=1)

    def _diverged(self, evidence: str) -> DivergedError:
        return DivergedError(
            f"training has diverged: {evidence}",
            hint=f"{self.folder / LAST} is the last good checkpoint. Try a lower rate or "
            "clip_norm, and look for NaN in the data; rl.detect_anomaly() finds its source.",
        )

    def _stateful(self) -> dict[str, Any]:
        learner = self.learner
        names = ("model", "optimizer", "step_scheduler", "epoch_scheduler")
        return {name: getattr(learner, name) for name in names}

    def _callbacks(self) -> dict[str, Any]:
        """By class and count, so that adding another kind does not disturb a resumed run."""
        names = [type(callback).__name__ for callback in self.learner.callbacks]
        keys = [f"{name}.{names[:i].count(name)}" for i, name in enumerate(names)]
        return dict(zip(keys, self.learner.callbacks, strict=True))

    def _generators(self) -> generators.Found:
        learner = self.learner
        parts = {"train": self.train, "valid": self.valid, "model": learner.model}
        return generators.find({**parts, **self._callbacks(), "learner": learner})

    def _save(self, name: str) -> None:
        learner = self.learner
        # The last loss was computed before the last update, so it does not vouch for these.
        for key, tensor in learner.model.named_parameters():
            if not np.isfinite(tensor.detach().numpy()).all():
                raise self._diverged(f"{key} is not finite after step {learner.position.step}")
        own = {
            "random": generators.states_of(self._generators()),
            "epoch_random": learner.epoch_random if learner.position.batch else {},
            "tally": learner.tally.state_dict(),
            "callbacks": {key: x.state_dict() for key, x in self._callbacks().items()},
        }
        ranks = all_gather(own)
        if self.log:
            parts = {k: None if x is None else x.state_dict() for k, x in self._stateful().items()}
            run = {"position": vars(learner.position), "log_bytes": self.log.size, "ranks": ranks}
            checkpoints.write({**parts, **run}, self.folder / name)
        barrier()

    def _restore(self, state: dict[str, Any]) -> int:
        """Go back to a checkpoint, and give the size that the log had then."""
        learner, path = self.learner, self.folder / LAST
        if len(state["ranks"]) != world_size():
            raise ValueError(
                f"{path} was saved by {len(state['ranks'])} processes, not {world_size()}. "
                'A new run can start from its weights, which are rl.load(path)["model"].'
            )
        for name, part in self._stateful().items():
            if (part is None) != (state[name] is None):
                raise ValueError(f"only one of {path} and this Learner has a {name}")
        for name, part in self._stateful().items():
            if part is not None:
                part.load_state_dict(state[name])
        own = state["ranks"][rank()]
        generators.restore(self._generators(), own["random"])
        learner.epoch_random = own["epoch_random"]
        # The first checkpoint is older than the callbacks' `on_fit_start`.
        self._resumed = own["random"] if state["position"]["step"] else None
        for key, callback in self._callbacks().items():
            if key in own["callbacks"]:
                callback.load_state_dict(own["callbacks"][key])
        learner.position = checkpoints.Position(**state["position"])
        learner.tally = Tally(learner.metrics)
        learner.tally.merge(own["tally"])
        return int(state["log_bytes"])

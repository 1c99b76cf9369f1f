"""Measurements that need a new process: `python -m benchmarks.probes NAME ...` prints one."""

import importlib
import json
import pickle
import statistics
import sys
import time
from pathlib import Path


def _trainer(library, inputs):
    arrays, options = pickle.loads(Path(inputs).read_bytes())
    module = importlib.import_module(f"benchmarks.libraries.{library}")
    return lambda: module.trainer(arrays, compiled=False, **options)


def _seconds(run):
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def _resident(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(field))


def first_step(library, inputs):
    return _trainer(library, inputs)()()


def memory_growth(library, inputs):
    """From just before the model is built to the peak of twenty steps."""
    make = _trainer(library, inputs)
    before, step = _resident("VmRSS"), make()
    for _ in range(20):
        step()
    return _resident("VmHWM") - before


def steady_state(library, inputs):
    """The time of the steps around 2,000 over that of those around 20, and the memory gained."""
    step, times = _trainer(library, inputs)(), []
    for number in range(2020):
        times.append(_seconds(step))
        if number == 200:
            resident = _resident("VmRSS")
    slowing = statistics.median(times[-35:]) / statistics.median(times[5:40])
    return slowing, _resident("VmRSS") - resident


def python_share(inputs):
    """The share of a replayed step's time that is spent outside native code."""
    from benchmarks.libraries.rushlight import trainer
    from rushlight.backends.cpu import runner

    run, native = runner.runner(), []

    def timed(*arguments):
        start = time.perf_counter()
        run(*arguments)
        native.append(time.perf_counter() - start)

    runner.runner = lambda: timed
    arrays, options = pickle.loads(Path(inputs).read_bytes())
    step, shares = trainer(arrays, compiled=True, **options), []
    for _ in range(2000):
        native.clear()
        seconds = _seconds(step)
        shares.append(1 - sum(native) / seconds)
    return statistics.median(shares)


def batch_sizes(library, inputs):
    """How many kernels are compiled for batches of 11 to 100, after those of 1 to 10."""
    from benchmarks.libraries.rushlight import trainer
    from rushlight.codegen.objects import counters

    arrays, options = pickle.loads(Path(inputs).read_bytes())
    for size in range(1, 101):
        rows = [n % arrays["x"].shape[1] for n in range(size)]
        batch = {name: arrays[name][:1, rows] for name in "xy"}
        trainer(arrays | batch, compiled=False, **options)()
        if size == 10:
            early = counters.compiled
    return counters.compiled - early


def scaling():
    """How much longer ten times the elements, the nodes and the steps take."""
    import rushlight as rl

    def elements(count):
        x = rl.ones(count * 10_000_000).materialize()
        return lambda: rl.tanh(x).sum().item()

    def nodes(count):
        def run():
            y = x = rl.ones(8, requires_grad=True)
            for _ in range(count * 10_000):
                y = y + 1
            y.backward()
            rl.materialize(y, x.grad)

        return run

    def steps(count):
        def run():
            x = rl.zeros(8)
            for _ in range(count * 1_000):
                x = (x + 1).materialize()

        return run

    def growth(job):
        small, large = job(1), job(10)
        # Ten small runs take as long as a large one, and so meet as much noise.
        times = [(sum(_seconds(small) for _ in range(10)) / 10, _seconds(large)) for _ in range(4)]
        return statistics.median(slow / quick for quick, slow in times[1:])

    return {job.__name__: growth(job) for job in (elements, nodes, steps)}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))

"""One thread writes a program's results into tensors, while another reads those."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import numpy as np

import rushlight as rl
from tests.programs.program import MismatchError

STEPS, VARIANTS = 12, 3
# Python hands its lock over this often, in seconds, so that reads land inside a step.
SWITCH_INTERVAL = 1e-5
# The length of a tensor that counts the steps in place. A torn read of it has two counts.
COUNTER_LENGTH = 4096
READS = (lambda x: x.numpy(), lambda x: x.copy().numpy(), lambda x: rl.stack([x, x]).numpy()[1])


@contextmanager
def _hurried():
    before = sys.getswitchinterval()
    sys.setswitchinterval(SWITCH_INTERVAL)
    try:
        yield
    finally:
        sys.setswitchinterval(before)


def check_threads(program):
    random, variants, function = program.choices(), program.variants(VARIANTS), program.function
    held = [*(rl.tensor(x.low) for x in variants[0][1]), rl.tensor(np.zeros(COUNTER_LENGTH))]
    done, reads, is_reading, is_over = 0, [], Event(), Event()

    def step(*inputs):
        for tensor, result in zip(held[:-1], function(*inputs), strict=True):
            tensor[...] = result
        held[-1] += 1

    def read():
        order = program.choices()
        while not is_over.is_set():
            is_reading.set()
            position, first = order.randrange(len(held)), done
            array = np.asarray(order.choice(READS)(held[position]))
            reads.append((position, array, range(first, done + 2)))

    def was_held(position, array, after):
        if position == len(held) - 1:
            return (array == after).all()
        with np.errstate(invalid="ignore"):
            return variants[after % VARIANTS][1][position].admits(array).all()

    write = random.choice([step, rl.compile(step)])
    with _hurried(), ThreadPoolExecutor(1) as pool:
        reader = pool.submit(read)
        try:
            is_reading.wait()
            while done < STEPS:
                write(*map(rl.tensor, variants[(done + 1) % VARIANTS][0]))
                rl.materialize(*random.sample(held, random.randint(0, len(held))))
                done += 1
        finally:
            is_over.set()
        reader.result()
    reads += [(position, x.numpy(), range(STEPS, STEPS + 1)) for position, x in enumerate(held)]
    for position, array, steps in reads:
        if not any(was_held(position, array, after) for after in steps):
            raise MismatchError(
                f"read: tensor {position} gave {array}, which it held after no step in {steps}"
            )

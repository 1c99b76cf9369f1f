"""Running test code in a fresh interpreter, where a crash or a hang fails only that test."""

import functools
import importlib
import os
import pickle
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Far more than any of these processes needs on a busy machine. Only a hang reaches it.
PATIENCE_SECONDS = 180
# NumPy's BLAS would add threads to those that the tests count, and without cached bytecode most of
# each process's time would go on imports.
_SETTINGS = {"OPENBLAS_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": ""}

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses facilities of Linux")


@contextmanager
def started(*arguments, launcher=(), **environment):
    """A Python process with `arguments`. It and its children are gone when the block ends."""
    with subprocess.Popen(
        [*launcher, sys.executable, "-X", "faulthandler", *map(str, arguments)],
        cwd=ROOT,
        env={**os.environ, **_SETTINGS, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def calling(function, *arguments, **options):
    """`started`, for a process that calls a function of a test module."""
    call = pickle.dumps(arguments).hex()
    return started("-m", __name__, function.__module__, function.__name__, call, **options)


def output_of(process, seconds=PATIENCE_SECONDS):
    """What `process` prints. It must end by itself, with success and without complaint."""
    try:
        output, errors = process.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGABRT)  # Each thread prints where it is.
        pytest.fail(f"the process hung:\n{''.join(process.communicate())}", pytrace=False)
    if process.returncode or errors:
        pytest.fail(f"exit status {process.returncode}:\n{output}{errors}", pytrace=False)
    return output


def run(function, *arguments, **options):
    with calling(function, *arguments, **options) as process:
        return output_of(process)


def isolated(test):
    """Run the body of `test` in a process of its own."""

    @functools.wraps(test)
    def launch(**fixtures):
        run(test, *fixtures.values())

    return launch


def memory_bytes(kind):
    """This process's `VmRSS` or `VmSize`."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(kind))


def thread_count():
    return len(os.listdir("/proc/self/task"))


if __name__ == "__main__":
    module, name, call = sys.argv[1:]
    function = getattr(importlib.import_module(module), name)
    getattr(function, "__wrapped__", function)(*pickle.loads(bytes.fromhex(call)))

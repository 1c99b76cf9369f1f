"""The kernel cache on disk saves time, and no state of it changes a result."""

import ctypes
import os
import resource
from contextlib import ExitStack

import pytest

import rushlight as rl
from rushlight.codegen import objects
from rushlight.codegen.machine import host
from tests.robustness.processes import calling, linux_only, output_of, run
from tests.robustness.workloads import threaded_sum

pytestmark = linux_only


def give_up_privileges():
    """Make file permissions bind this process even if it belongs to root."""
    version_3, no_capabilities = (ctypes.c_uint32 * 2)(0x2008_0522, 0), (ctypes.c_uint32 * 6)()
    assert ctypes.CDLL(None).capset(version_3, no_capabilities) == 0


def work(largest_file=None):
    give_up_privileges()
    if largest_file is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    rl.set_num_threads(2)
    assert (rl.arange(5.0) * 2 + 1).tolist() == [1, 3, 5, 7, 9]
    print(threaded_sum(), objects.counters.compiled)


def compiled_by(output):
    """How many functions a run of `work` had to compile, given that its result was right."""
    total, compiled = output.split()
    assert float(total) == threaded_sum()
    return int(compiled)


def compiled_with(cache, *arguments):
    return compiled_by(run(work, *arguments, RUSHLIGHT_CACHE_DIR=str(cache)))


def entries(cache):
    return {path: path.read_bytes() for path in sorted(cache.rglob("*")) if path.is_file()}


def test_processes_fill_it_at_once_and_damaged_entries_are_replaced(tmp_path):
    with ExitStack() as stack:
        launch = [calling(work, RUSHLIGHT_CACHE_DIR=str(tmp_path)) for _ in range(2)]
        processes = [stack.enter_context(process) for process in launch]
        compiled = [compiled_by(output_of(process)) for process in processes]
    sound = entries(tmp_path)
    assert max(compiled) <= len(sound) <= sum(compiled)

    truncated, emptied, flipped, swapped, other, *_ = sound
    truncated.write_bytes(sound[truncated][:200])
    emptied.write_bytes(b"")
    flipped.write_bytes(
        sound[flipped][:150] + bytes([sound[flipped][150] ^ 1]) + sound[flipped][151:]
    )
    swapped.write_bytes(sound[other])
    assert compiled_with(tmp_path) == 4
    assert entries(tmp_path) == sound


def test_a_read_only_cache_is_read_and_left_alone(tmp_path):
    compiled_with(tmp_path)
    next(iter(entries(tmp_path))).unlink()
    before = entries(tmp_path)
    for path in (tmp_path, *tmp_path.rglob("*")):
        path.chmod(0o500)
    assert compiled_with(tmp_path) == 1
    assert entries(tmp_path) == before


def test_a_cache_with_no_room_keeps_no_scraps(tmp_path):
    assert compiled_with(tmp_path, 100) > 0
    assert not entries(tmp_path)


def empty_function(number):
    return f"define void @f{number}() {{ ret void }}"


@pytest.mark.parametrize("obstacle", ["a file for the folder", "a folder for the entry"])
def test_something_else_in_its_place_is_left_alone(obstacle, tmp_path, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_CACHE_DIR", str(tmp_path))
    code = objects.object_codes([empty_function(0)], host())
    (entry,) = entries(tmp_path)
    entry.unlink()
    if obstacle == "a file for the folder":
        entry.parent.rmdir()
        entry.parent.write_text("mine")
    else:
        entry.mkdir()
        (entry / "file").write_text("mine")
    assert objects.object_codes([empty_function(0)], host()) == code
    assert list(entries(tmp_path).values()) == [b"mine"]


def test_it_is_bounded_and_drops_the_oldest_entries(tmp_path, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_CACHE_DIR", str(tmp_path))
    objects.object_codes([empty_function(0)], host())
    (entry,) = entries(tmp_path)
    entry.unlink()
    others = [entry.with_name(f"{age:062x}") for age in range(objects.ENTRIES_PER_PART)]
    for age, other in enumerate(others):
        other.touch()
        os.utime(other, (1e9 - age, 1e9 - age))
    objects.object_codes([empty_function(0)], host())
    kept = set(entries(tmp_path))
    assert len(kept) <= objects.ENTRIES_PER_PART
    assert kept == {entry, *others[: len(kept) - 1]}

"""What a killed save leaves is removed, and what a live one is writing is not."""

import errno
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import rushlight as rl
from rushlight.io import scratch
from rushlight.io.atomic import replacing

WRITER = """
import sys
from rushlight.io.atomic import replacing
with replacing(sys.argv[1]) as draft:
    draft.write_text("half")
    print(flush=True)
    sys.stdin.read()
"""


def abandoned(folder):
    """A scratch folder whose lock nobody holds."""
    with scratch.scratch_beside(folder / "other") as made:
        pass
    made.mkdir()
    (made / "draft").write_text("half")
    return made


def test_another_process_keeps_its_scratch_until_it_is_killed(tmp_path):
    command = [sys.executable, "-c", WRITER, tmp_path / "epoch-1"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        rl.save(1, tmp_path / "epoch-1")
        assert [draft.read_text() for draft in tmp_path.glob("*/draft")] == ["half"]
        writer.kill()
    rl.save(2, tmp_path / "epoch-2")
    assert sorted(os.listdir(tmp_path)) == ["epoch-1", "epoch-2"]


def test_threads_that_save_at_once_spare_each_other(tmp_path):
    with replacing(tmp_path / "state") as draft, ThreadPoolExecutor(4) as pool:
        draft.write_text("last")
        list(pool.map(rl.save, range(100), [tmp_path / "state"] * 100))
    assert (os.listdir(tmp_path), (tmp_path / "state").read_text()) == (["state"], "last")


def test_a_writer_whose_empty_folder_is_swept_takes_another(tmp_path, monkeypatch):
    def lock_after_another_save(file):
        monkeypatch.undo()
        rl.save(1, tmp_path / "first")
        scratch.lock(file)

    monkeypatch.setattr(scratch, "lock", lock_after_another_save)
    with replacing(tmp_path / "second") as draft:
        draft.write_text("whole")
    assert sorted(os.listdir(tmp_path)) == ["first", "second"]


def test_another_machine_has_a_day(tmp_path, monkeypatch):
    folder = abandoned(tmp_path)
    monkeypatch.setattr(socket, "gethostname", lambda: "another machine")
    for path in folder, folder / "draft":
        rl.save(1, tmp_path / "state")
        assert (folder / "draft").exists()
        os.utime(path, (0, 0))
    rl.save(1, tmp_path / "state")
    assert os.listdir(tmp_path) == ["state"]


def test_without_locks_saving_works_and_removes_nothing(tmp_path, monkeypatch):
    def unsupported(file):
        raise OSError(errno.ENOLCK, "no locks")

    folder = abandoned(tmp_path)
    monkeypatch.setattr(scratch, "lock", unsupported)
    rl.save(1, tmp_path / "state")
    assert rl.load(tmp_path / "state") == 1 and (folder / "draft").exists()


def test_a_large_folder_is_not_listed_at_every_save(tmp_path, monkeypatch):
    for number in range(40):
        (tmp_path / str(number)).touch()
    listed, listdir = [], os.listdir
    monkeypatch.setattr(scratch, "_ENTRIES_PER_SAVE", 10)
    monkeypatch.setattr(os, "listdir", lambda path: listed.append(path) or listdir(path))
    for _ in range(10):
        rl.save(1, tmp_path / "0")
    assert listed.count(tmp_path) == 2

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import Mock

import pytest

from combatrl.system import atomic_writes
from combatrl.system.temporary import remove_orphaned_directories, temporary_directory

WRITER = """
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import Mock
from combatrl.system.stop_signals import exit_on_stop_signal
from combatrl.system.atomic_writes import create_directory

exit_on_stop_signal()
with create_directory(Path("out/report")) as temporary:
    (temporary / "rows.csv").write_text("1")
    print(flush=True)
    sys.stdin.read()
"""
PARENT_OF_ZOMBIE = """
import os, signal, sys, time, types
from combatrl.system.stop_signals import defer_stop_signal, exit_on_stop_signal

sys.modules["ray"] = types.SimpleNamespace(is_initialized=lambda: sys.argv[1] == "True")
os.waitid(os.P_PID, os.fork() or os._exit(0), os.WEXITED | os.WNOWAIT)
exit_on_stop_signal()
with defer_stop_signal():
    signal.raise_signal(signal.SIGTERM)
    time.sleep(float(sys.argv[2]))
"""


def interrupt_writer(signal_number):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", WRITER], **pipes) as process:
        process.stdout.readline()
        remove_orphaned_directories()
        assert len(list(Path("out").glob("*/rows.csv"))) == 1
        process.send_signal(signal_number)
        return process.wait(10)


def test_any_later_command_removes_the_temporary_directory_of_a_killed_one(run):
    assert interrupt_writer(signal.SIGKILL) == -signal.SIGKILL
    assert len(os.listdir("out")) == 1
    assert run("list", "envs").code == 0
    assert os.listdir("out") == []


def test_a_write_removes_the_orphans_in_a_directory_that_has_moved():
    interrupt_writer(signal.SIGKILL)
    Path("out").rename("moved")
    atomic_writes.create_file(Path("moved/a.txt"), "a")
    assert os.listdir("moved") == ["a.txt"]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_stop_signal_exits_with_130_and_leaves_nothing(signal_number):
    assert interrupt_writer(signal_number) == 130
    assert os.listdir("out") == []


@pytest.mark.parametrize(("has_ray", "seconds", "expected"), [(False, 0.3, 0), (True, 60, 130)])
def test_a_dead_child_cancels_saving_only_if_ray_is_running(has_ray, seconds, expected):
    command = [sys.executable, "-c", PARENT_OF_ZOMBIE, str(has_ray), str(seconds)]
    assert subprocess.run(command, check=False).returncode == expected


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_create_file_never_replaces_a_file(monkeypatch, has_hard_links):
    if not has_hard_links:
        monkeypatch.setattr(os, "link", Mock(side_effect=PermissionError))
    atomic_writes.create_file(Path("a.txt"), "mine")
    with pytest.raises(FileExistsError):
        atomic_writes.create_file(Path("a.txt"), "new")
    assert (os.listdir(), Path("a.txt").read_text()) == (["a.txt"], "mine")


def test_create_file_never_exposes_an_empty_file(monkeypatch):
    monkeypatch.setattr(os, "replace", Mock(side_effect=KeyboardInterrupt))
    with suppress(KeyboardInterrupt):
        atomic_writes.create_file(Path("a.txt"), "new")
    assert Path("a.txt").read_text() == "new"


def test_extend_directory_keeps_a_file_that_appears_while_it_writes():
    def write_report():
        with atomic_writes.extend_directory(Path("out")) as temporary:
            for name in ("a", "b"):
                (temporary / name).write_text("new")
            Path("out").mkdir()
            Path("out/b").write_text("mine")

    with pytest.raises(FileExistsError):
        write_report()
    assert {path.name: path.read_text() for path in Path("out").iterdir()} == {"b": "mine"}


def test_a_file_is_synced_before_it_gets_its_name(monkeypatch):
    events = []
    monkeypatch.setattr(os, "fsync", lambda _: events.append(Path("a.txt").exists()))
    atomic_writes.replace_file(Path("a.txt"), "a")
    assert events == [False, True]


def test_temporary_directories_nest():
    with temporary_directory(Path()) as outer, temporary_directory(outer) as inner:
        assert inner.is_dir()
    assert os.listdir() == []

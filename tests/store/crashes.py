"""Does a scenario's work in a process that is killed or runs out of room, and checks what it leaves.

A step is an SQL statement, a commit, or the opening, renaming or deleting of a file in the workspace.
"""

import multiprocessing
import os
import shutil
import signal
import sys
import threading
from contextlib import contextmanager
from functools import partial
from tempfile import TemporaryDirectory

import sqlalchemy as sa

from fabsleuth import FabsleuthError, Workspace
from fabsleuth.core.settings import Settings
from fabsleuth.moving import move
from tests.store import holdings
from tests.store.scenarios import SCENARIOS, set_up

# On Windows, any signal is TerminateProcess.
_KILL = getattr(signal, "SIGKILL", signal.SIGTERM)
_FILE_EVENTS = ("open", "os.rename", "os.remove")
LONGEST_SECONDS = 120
# Children are forked from a process that has imported these, which saves most of their time.
WARM = [__name__, "alembic.op", "fabsleuth.store.restore", "fabsleuth.testdata.stdf.reader"]


def start(target):
    context = multiprocessing.get_context("spawn" if os.name == "nt" else "forkserver")
    context.set_forkserver_preload(WARM)
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_report, args=(sender, dict(os.environ), target))
    process.start()
    sender.close()
    return process, receiver


def outcome(process, receiver):
    """What the process returned, or None if it was killed first."""
    with receiver:
        try:
            assert receiver.poll(LONGEST_SECONDS), "It hangs."
            return receiver.recv()
        except EOFError:
            process.join()
            assert abs(process.exitcode) == _KILL, f"It ended with {process.exitcode}."
            return None
        finally:
            process.kill()
            process.join()


def _report(sender, environment, target):
    os.environ.update(environment)
    sender.send(target())


def _work(name, root, files, kill_at=None, delay=0.0, largest_file=None):
    """Returns the number of steps taken, and the message if the work failed."""
    steps = 0

    def step(*_):
        nonlocal steps
        steps += 1
        if steps == kill_at:
            # With a delay it lands inside whatever comes next, such as a commit or a write of Parquet.
            timer = threading.Timer(delay, os.kill, (os.getpid(), _KILL))
            timer.start() if delay else timer.run()

    sys.addaudithook(lambda event, given: event in _FILE_EVENTS and str(root) in str(given[0]) and step())
    for event in ("before_cursor_execute", "commit"):
        sa.event.listen(sa.Engine, event, step)
    if largest_file is not None:
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    try:
        with Workspace(root) as workspace:
            SCENARIOS[name].work(workspace, files)
    except FabsleuthError as error:
        return steps, str(error)
    return steps, ""


class Trials:
    """A scenario's state before its work and after a clean run, and trials checked against the two.

    Args:
        place: Where the workspace under trial lies.
        postgres: A server to keep its state in.
    """

    def __init__(self, name, folder, place=None, postgres=None):
        self._postgres = postgres
        self.name, self._folder, self.root = name, folder, place or folder / "trial"
        set_up(SCENARIOS[name], folder)
        with Workspace(self.reset()) as workspace:
            self._before = holdings.by_file(workspace)
        self.reset()
        self.steps, failure = self.attempt()
        assert not failure, failure
        with Workspace(self.root) as workspace:
            self._after, self._answers = holdings.by_file(workspace), holdings.answers(workspace)

    def reset(self):
        shutil.rmtree(self.root, ignore_errors=True)
        for made in self._folder.glob("files/fabsleuth-*.zip"):
            made.unlink()
        shutil.copytree(self._folder / "before", self.root)
        if self._postgres:
            move(Settings.load(self.root), self._postgres.new_database())
        return self.root

    def attempt(self, **faults):
        return outcome(*start(partial(_work, self.name, self.root, self._folder / "files", **faults)))

    def kill(self, rng):
        """Kill the work at a random point of it, and check what is left. Returns the step."""
        while True:
            self.reset()
            step = rng.randint(1, self.steps)
            if self.attempt(kill_at=step, delay=rng.choice([0, rng.uniform(0, 0.004)])) is None:
                self.check(f"killed at step {step} of {self.steps}")
                return step

    def check(self, fault, finished=False):
        """`finished` means that the work reported success."""
        with _noting(f"{self.name}, {fault}"), Workspace(self.root) as workspace:
            workspace.lab.database.check()
            held = holdings.by_file(workspace)
            assert held == self._after or not finished
            for made in (*self.root.glob("backups/*.zip"), *self._folder.glob("files/fabsleuth-*.zip")):
                with TemporaryDirectory() as folder, Workspace(folder) as restored:
                    restored.restore(made)
                    assert holdings.by_file(restored) in (self._before, self._after), made
            for name in held.keys() | (self._before.keys() & self._after.keys()):
                assert name in held and held[name] in (self._before.get(name), self._after.get(name)), name
            SCENARIOS[self.name].work(workspace, self._folder / "files")
            workspace.take_over()
            assert holdings.litter(workspace) == []
            assert holdings.by_file(workspace) == self._after
            for topic, found in holdings.answers(workspace).items():
                assert found == self._answers[topic], f"{topic}: {found}, not {self._answers[topic]}"


@contextmanager
def _noting(note):
    try:
        yield
    except Exception as error:
        error.add_note(note)
        raise

"""Child processes that cannot outlive this one, however it ends."""

import os
import signal
import subprocess
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bglm_cli.errors import ToolchainError

# Leads the children's process group and waits on a pipe that only we hold open. The kernel closes the pipe
# when we die, by SIGKILL too; the guard then ends the group, grandchildren included, and clears the folder.
_GUARD = """trap '' HUP INT TERM; echo; read _; kill -TERM 0; command -p rm -rf -- "$1" """
_KEPT_LINES = 400


@dataclass(frozen=True)
class ProcessResult:
    """How a child process ended."""

    status: int  # negative: the signal that ended it
    output: str  # its last lines


@dataclass(frozen=True)
class ProcessGroup:
    """A private folder, and the process group of all that is run in it."""

    folder: Path
    guard: "subprocess.Popen[bytes]"

    def run(
        self,
        command: Sequence[str | Path],
        cwd: Path | None = None,
        environment: Mapping[str, str] | None = None,
        on_line: Callable[[bytes], None] | None = None,
    ) -> ProcessResult:
        """Wait for the command, draining its output so that a flood of messages cannot block it."""
        lines: deque[bytes] = deque(maxlen=_KEPT_LINES)
        with self._start(command, cwd or self.folder, environment) as child:
            assert child.stdout
            try:
                if self._stopped():  # the guard may have signalled just before this child joined
                    child.kill()
                for line in child.stdout:
                    lines.append(line)
                    if on_line:
                        on_line(line)
            except BaseException:
                child.kill()
                raise
        return ProcessResult(child.returncode, b"".join(lines).decode(errors="replace"))

    def stop(self) -> None:
        """End whatever is running and remove the folder, without waiting for either."""
        assert self.guard.stdin
        self.guard.stdin.close()

    def _stopped(self) -> bool:
        return self.guard.stdin is None or self.guard.stdin.closed

    def _start(
        self, command: Sequence[str | Path], cwd: Path, environment: Mapping[str, str] | None
    ) -> "subprocess.Popen[bytes]":
        try:
            return subprocess.Popen(
                command,
                cwd=cwd,
                env=os.environ if environment is None else environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                process_group=self.guard.pid,
            )
        except OSError as error:
            raise ToolchainError(
                f"Cannot start {command[0]}: {error.strerror}.",
                remedy="Check that its disk lets programs run. `bglm setup SPEC` rebuilds a damaged one.",
            ) from error


@contextmanager
def process_group(parent: Path) -> Iterator[ProcessGroup]:
    """A new group with its folder under `parent`. Both go when the block ends, or when this process dies."""
    folder = Path(tempfile.mkdtemp(prefix="bglm-", dir=parent))
    with subprocess.Popen(
        ["/bin/sh", "-c", _GUARD, "bglm-guard", folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        process_group=0,
    ) as guard:
        assert guard.stdout
        guard.stdout.readline()  # it is now deaf to signals
        yield ProcessGroup(folder, guard)


def how_it_ended(result: ProcessResult) -> str:
    """The exit status or the signal, in words."""
    if result.status >= 0:
        return f"exit status {result.status}"
    return f"signal {-result.status}: {signal.strsignal(-result.status)}"

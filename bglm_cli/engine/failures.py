"""Put a name and a remedy to the ways in which compilers and samplers fail."""

import signal

from bglm_cli.engine.folders import CACHE_REMEDY, SCRATCH_REMEDY, cache_folder, disk_full, scratch_folder
from bglm_cli.engine.processes import ProcessResult, how_it_ended
from bglm_cli.errors import ToolchainError

SEE_DOCTOR = "Run `bglm doctor` to check the toolchain."
_SHOWN_LINES = 12
_SHOWN_WIDTH = 300


class StartError(ToolchainError):
    """The density or its gradient is not finite at a chain's starting point."""


def build_failure(step: str, result: ProcessResult) -> ToolchainError:
    """The error for a step of compilation that failed."""
    output = result.output
    if "No space left on device" in output or "Disk quota exceeded" in output:
        return disk_full(cache_folder(), CACHE_REMEDY)
    out_of_memory = (
        "Killed signal",
        "out of memory",
        "memory exhausted",
        "unable to execute command: Killed",
    )
    if result.status == -signal.SIGKILL or any(sign in output for sign in out_of_memory):
        return ToolchainError(
            "The C++ compiler was killed, most likely for lack of memory.",
            remedy="It needs about 3 GB. Ask for more, or run `bglm setup SPEC` on a larger machine first.",
        )
    errors = [line for line in output.splitlines() if "error:" in line]
    shown = _excerpt("\n".join(errors[:_SHOWN_LINES]) or output)
    return ToolchainError(f"{step} failed ({how_it_ended(result)}):\n{shown}", remedy=SEE_DOCTOR)


def run_failure(who: str, result: ProcessResult) -> ToolchainError:
    """The error for a Stan program that failed. `who` starts the message."""
    problem = f"{who} failed ({how_it_ended(result)}):\n{_excerpt(result.output)}".rstrip(":\n")
    if result.status == -signal.SIGXFSZ or "iostream" in result.output:  # all CmdStan says of a failed write
        return disk_full(scratch_folder(), SCRATCH_REMEDY)
    if "Rejecting initial value" in result.output:
        return StartError(problem, remedy="Rescale very large or small variables, or narrow the priors.")
    return ToolchainError(problem, remedy=_run_remedy(result))


def _run_remedy(result: ProcessResult) -> str:
    if result.status == -signal.SIGILL:
        return (
            "The program was built for a newer processor than this one. "
            "Take -march out of CmdStan's make/local and rebuild it, or unset CMDSTAN."
        )
    if result.status == -signal.SIGKILL or "bad_alloc" in result.output:
        return "It most likely ran out of memory. Ask for more, or run fewer chains at once with --cores."
    if "shared librar" in result.output or "Library not loaded" in result.output:
        return "A library of the toolchain has gone. Run `bglm setup` to restore it."
    return SEE_DOCTOR


def _excerpt(output: str) -> str:
    """The last lines, without CmdStan's echo of its arguments."""
    _, _, messages = output.rpartition("\nnum_threads = ")
    lines = messages.splitlines()[messages != output :]
    kept = [line[:_SHOWN_WIDTH] for line in lines if line.strip() and not line.startswith("Iteration:")]
    return "\n".join(kept[-_SHOWN_LINES:])

from pathlib import Path

import click

from bglm_cli.cli.console import print_result
from bglm_cli.cli.options import PATH, cores_option, set_option


@click.command()
@click.argument("specs", metavar="[SPEC]...", type=PATH, nargs=-1)
@click.option("--toolchain-only", is_flag=True, help="Install CmdStan and its compiler, and build no model.")
@set_option
@cores_option
def command(
    specs: tuple[Path, ...], toolchain_only: bool, overrides: tuple[str, ...], cores: int | None
) -> None:
    """Install CmdStan and build models ahead of time.

    It builds the given specs' models, or else the common shapes. Fitting those then needs no network, no
    compiler and no writable cache.
    """
    from bglm_cli.engine.folders import cache_folder
    from bglm_cli.engine.setup import set_up
    from bglm_cli.workflow.prebuilding import common_programs, programs_of

    if toolchain_only and specs:
        raise click.UsageError("--toolchain-only builds no spec.")
    codes = [] if toolchain_only else programs_of(specs, overrides) if specs else common_programs()
    built = set_up(codes, cores)
    print_result(f"Ready: {len(codes)} model shape(s), {len(built)} newly built, in {cache_folder()}")

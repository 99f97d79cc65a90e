from pathlib import Path

import click

from bglm_cli.cli.console import print_result, say
from bglm_cli.cli.options import PATH, set_option


@click.command()
@click.argument("data", type=PATH)
@click.option("--output", "-o", type=PATH, metavar="FILE", help="Save it as this new file instead.")
@set_option
def command(data: Path, output: Path | None, overrides: tuple[str, ...]) -> None:
    """Print a commented starter spec for a table."""
    from bglm_cli.data.starter import starter_spec
    from bglm_cli.errors import InputError

    text = starter_spec(data, output.parent if output else ".", overrides)
    if output is None:
        print_result(text.encode())
        return
    output.parent.mkdir(parents=True, exist_ok=True)
    try:
        with output.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise InputError(f"'{output}' exists already.", remedy="Choose another name, or remove it.") from None
    say(f"Wrote {output}. Edit its formula, then run `bglm run {output}`.")

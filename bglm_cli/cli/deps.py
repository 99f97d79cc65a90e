import re
from pathlib import Path

import click

from bglm_cli.cli.console import print_result
from bglm_cli.cli.options import json_option, set_option, spec_argument


@click.command()
@spec_argument
@click.option(
    "--target", "targets", metavar="FILE", multiple=True, help="Print a Make rule for it. May repeat."
)
@set_option
@json_option
def command(spec: Path, targets: tuple[str, ...], overrides: tuple[str, ...], as_json: bool) -> None:
    """List the files that a spec's results depend on.

    They are the spec, the specs that it extends, and its data, one a line.
    """
    import json

    from bglm_cli.spec.text import shown
    from bglm_cli.workflow.inspecting import dependencies

    files = [shown(path) for path in dependencies(spec, overrides)]
    if as_json:
        print_result(json.dumps({"files": files}))
    elif targets:
        # The empty rules keep Make going when a file that the spec no longer names is gone.
        rule = f"{' '.join(map(_for_make, targets))}: {' '.join(map(_for_make, files))}"
        print_result("\n".join([rule, *(f"{_for_make(file)}:" for file in files)]))
    else:
        print_result("\n".join(files))


def _for_make(name: str) -> str:
    from bglm_cli.errors import InputError

    if found := re.search(r"[;=%|\\\t\n\r]|\)$", name):
        raise InputError(
            f"A Make rule cannot name {name!r}, because of its {found[0]!r}.", remedy="Rename it."
        )
    return re.sub(r"([ #:*?\[\]])", r"\\\1", name).replace("$", "$$")

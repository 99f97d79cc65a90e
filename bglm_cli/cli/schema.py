import click

from bglm_cli.cli.console import print_result


@click.command()
def command() -> None:
    """Print the JSON Schema of a spec, for editors."""
    import json

    from bglm_cli.spec.reference import json_schema

    print_result(json.dumps(json_schema(), indent=2))

from functools import partial
from pathlib import Path

import click

from bglm_cli.cli.options import fit_options, spec_argument
from bglm_cli.workflow.options import Options


# A test may begin with a minus sign, as `-1 < x < 1` does.
@click.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@spec_argument
@click.argument("tests", metavar="[TEST]...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Test every coefficient against zero.")
@fit_options
def command(spec: Path, tests: tuple[str, ...], everything: bool, options: Options, as_json: bool) -> None:
    """Test hypotheses: probabilities, ROPE decisions and Bayes factors.

    Tests the spec's hypotheses, or else those given, each in quotes: 'x > 0', 'x = 0', '-1 < x < 1',
    'a < b < c', 'a = 0 & b = 0', or an expression to summarise, such as 'x / sigma'.
    """
    context = click.get_current_context()
    for word in (str(spec), *tests):
        if word == "-h":
            click.echo(context.get_help())
            context.exit()
        if word.startswith("--"):
            raise click.NoSuchOption(word, possibilities=[n for p in context.command.params for n in p.opts])

    from bglm_cli.cli.steps import run_step
    from bglm_cli.workflow.hypothesis import step

    run_step("hypothesis", spec, options, as_json, partial(step, tests=tests, everything=everything))

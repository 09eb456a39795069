"""The `routing` command. Commands import what they need as they run, so that `--help` is quick."""

import os
import signal
import sys
import warnings
from typing import Annotated, Any

import typer

from routing.cli import commands
from routing.cli.terminal import errors, print_error
from routing.specs.working_directory import install_finder

app = typer.Typer(
    help="Online shortest paths: compare routing policies on real or generated networks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for name in ("compare", "load", "failures", "run", "scaling", "info"):
    app.command()(getattr(commands, name))
app.command("list")(commands.list_names)
app.command("compile")(commands.compile_code)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        typer.echo(f"ftpl-routing {version('ftpl-routing')}")
        raise typer.Exit


@app.callback()
def _accept_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main() -> None:
    signal.signal(signal.SIGINT, _exit_on_interrupt)
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    install_finder()
    warnings.showwarning = print_error  # type: ignore[assignment]
    try:
        app()
    except (ValueError, OSError) as error:
        _exit_with_error(str(error))
    except ModuleNotFoundError as error:
        _exit_with_error(f"this needs the package {error.name}, which is not installed")
    except MemoryError:
        _exit_with_error("there is not enough memory; try fewer rounds or workers")


def _exit_with_error(message: str) -> None:
    print_error(message)
    sys.exit(2)


def _exit_on_interrupt(*_: Any) -> None:
    """Leave at once, even in mid-compile. Files are replaced whole, so none is left torn."""
    errors.show_cursor()
    os.write(2, b"\nrouting: stopped\n")
    os._exit(130)

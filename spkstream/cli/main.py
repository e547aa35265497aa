"""The `spkstream` command: finds the subcommands and turns errors into one line and exit status 2."""

import importlib
import os
import pkgutil
import sys
import tempfile
from contextlib import suppress

import typer

from spkstream.cli import commands
from spkstream.errors import SpkstreamError

ERROR_STATUS = 2


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Speaker verification for live telephone calls.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(lambda: None)
    for module in pkgutil.iter_modules(commands.__path__):
        importlib.import_module(f"{commands.__name__}.{module.name}").register(app)
    return app


def main() -> None:
    # We scale by processes. These must be set before numpy is imported, and child processes inherit them.
    for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    with suppress(OSError):  # See kernel_cache.py.
        os.environ["SPKSTREAM_COMPILE_NOTICE"] = f"{tempfile.gettempdir()}/spkstream-compiling-{os.urandom(8).hex()}"
    try:
        build_app()(prog_name="spkstream")
    except (SpkstreamError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(ERROR_STATUS)
    except Exception:
        # Python's own status for a crash is 1, which `verify` keeps for a reject.
        sys.excepthook(*sys.exc_info())
        sys.exit(ERROR_STATUS)
    finally:
        with suppress(OSError, KeyError):
            os.remove(os.environ["SPKSTREAM_COMPILE_NOTICE"])

"""The `mage` command: parse arguments, call the API, print."""

import io
import sys

from mage.cli.commands import app
from mage.core.errors import InputError, RunError


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack Chinese, or even ±
    try:
        app(prog_name="mage")
    except (InputError, RunError) as error:
        from mage.cli.terminal import printable
        from mage.core.secrets import without_keys

        print(f"Error: {printable(without_keys(str(error)))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)

"""The `rowdist` command: its entry points, error messages and exit statuses."""

import gc
import signal
import sys
from collections.abc import Sequence

from rowdist.cli.arguments import build_parser
from rowdist_sql.errors import RowdistError, redact_passwords


def run() -> None:
    """Run the command as the process's entry point, and exit with its status.

    Garbage collection is deferred, because scanning the objects that the imports create would add
    about 20% to the time of a small job.
    """
    gc.set_threshold(200_000)
    exit_status = main()
    gc.freeze()
    sys.exit(exit_status)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` (default: `sys.argv[1:]`) and return its exit status."""
    arguments = build_parser().parse_args(argv)
    # SIGTERM raises KeyboardInterrupt, like SIGINT, so that temporary files are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        # These imports are slow, so they follow the parsing, which handles --help.
        from rowdist.cli import commands
        from rowdist.cli.terminal import Terminal

        run_command = getattr(commands, f"run_{arguments.command}")
        with Terminal(verbose=arguments.verbose) as terminal:
            run_command(arguments, terminal)
    except (RowdistError, OSError) as error:
        print(f"rowdist: {redact_passwords(str(error))}", file=sys.stderr)
        return 1
    except MemoryError:
        print("rowdist: Out of memory. Use fewer rows or columns, or a lower k.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("rowdist: Stopped.", file=sys.stderr)
        return 130
    return 0

"""The entry point of the `squadsense` program, and of `python -m squadsense`."""

import gc
import sys

from squadsense.cli import app
from squadsense.errors import Unavailable, UserError
from squadsense.logs import log_plainly
from squadsense_models.errors import ModelError, StateError


def main() -> None:
    """Run the command line. An expected error is printed as one line, with no traceback."""
    # Imports and batches make many small objects and few cycles. At Python's default threshold, collecting them takes
    # a tenth of the time.
    gc.set_threshold(100_000)
    log_plainly()
    try:
        app(prog_name="squadsense")
    except (UserError, Unavailable, StateError, ModelError) as error:
        sys.exit(f"squadsense: {error}")
    except OSError as error:
        sys.exit(f"squadsense: {error.filename or 'cannot go on'}: {error.strerror or error}.")
    finally:
        if "torch" not in sys.modules:  # whose bindings would print all that is frozen, as leaks
            gc.freeze()  # or the interpreter collects several times as it exits, walking every module's objects


if __name__ == "__main__":
    main()

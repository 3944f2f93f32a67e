"""The entry point of the `squadsense` program, and of `python -m squadsense`."""

import gc

from squadsense import cli


def main() -> None:
    # Imports and batches make many small objects and few cycles. At Python's default threshold, collecting them takes
    # a tenth of the time.
    gc.set_threshold(100_000)
    try:
        cli.main()
    finally:
        gc.freeze()  # or the interpreter collects several times as it exits, walking every module's objects


if __name__ == "__main__":
    main()

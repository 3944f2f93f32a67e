import gc


def main() -> None:
    # Imports and batches make many small objects and few cycles. At Python's default, collecting takes a tenth of the
    # time, and a worker that replaces a dead one has none to spare.
    gc.set_threshold(100_000)
    from squadsense import cli

    gc.freeze()
    cli.main()


if __name__ == "__main__":
    main()

"""The `squadsense` command, with an archive that does not wait minutes to make its files on S3 large."""

from squadsense.__main__ import main
from squadsense.archive import writer

if __name__ == "__main__":
    writer.S3_WAIT_S = writer.MIN_WAIT_S
    main()

"""The `squadsense` command as on a machine so slow that its usual time to finish always runs out."""

from squadsense import service
from squadsense.__main__ import main

if __name__ == "__main__":
    service.FINISH_S = 0
    main()

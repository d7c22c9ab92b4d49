"""The `convolt` command. The program lies inside the package, from where it finds NVIDIA's wheels."""

import os
import signal
import sys
from pathlib import Path

from convolt import _core


def main() -> None:
    # Python ignores this signal, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(Path(_core.__file__).with_name("convolt"), ["convolt", *sys.argv[1:]])


if __name__ == "__main__":
    main()

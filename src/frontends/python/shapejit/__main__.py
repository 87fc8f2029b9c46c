"""The shapejit command, whose program lies in the package."""

import os
import signal
import sys
from pathlib import Path

from ._libraries import load_nvrtc


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would pass that on.
    if "SHAPEJIT_NVRTC" not in os.environ and (nvrtc := load_nvrtc()):
        os.environ["SHAPEJIT_NVRTC"] = nvrtc
    os.execv(Path(__file__).with_name("shapejit"), ["shapejit", *sys.argv[1:]])


if __name__ == "__main__":
    main()

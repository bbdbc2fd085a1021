"""A worker of `decoders`. It reads pickled lists of files from its input.

For each list it writes `REPLY_START`, every image's pixels, and then a byte for each that says
whether they are real. It leaves bad and large images to its parent.
"""

import os
import pickle
import signal
import sys
from contextlib import suppress

from howdeep_proto.images.decoding_memory import ORDINARY_PIXELS
from howdeep_proto.images.pixels import BadImage, unnamed_input

REPLY_START = b"howdeep: the pixels follow\n"
"""Whatever a library or Python's start-up prints before it must not be taken for pixels."""


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Windows, Ctrl-C reaches every process.
    # Not `sys.stdout.buffer`: under PYTHONUNBUFFERED that may write only a part.
    with suppress(EOFError, BrokenPipeError), os.fdopen(sys.stdout.fileno(), "wb") as replies:
        while True:
            files, options, format = pickle.load(sys.stdin.buffer)
            pixels, flags = [], bytearray(len(files))
            for position, data in enumerate(files):
                try:
                    pixels.append(unnamed_input(data, options, format, ORDINARY_PIXELS).data)
                    flags[position] = True
                except (BadImage, MemoryError):
                    pixels.append(memoryview(bytes(3 * format.size**2)))
            replies.writelines([REPLY_START, *pixels, flags])
            replies.flush()


if __name__ == "__main__":
    main()

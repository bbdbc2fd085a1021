"""A worker of `decoders`. It reads pickled lists of files from its input.

For each list it writes every image's pixels, and then a byte for each that says whether they are
real. It leaves bad and large images to its parent.
"""

import pickle
import sys
from contextlib import suppress

from howdeep_proto.images.decoding_memory import ORDINARY_PIXELS
from howdeep_proto.images.pixels import BadImage, unnamed_input


def main() -> None:
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    with suppress(EOFError, BrokenPipeError):
        while True:
            files, options, format = pickle.load(requests)
            pixels, flags = [], bytearray(len(files))
            for position, data in enumerate(files):
                try:
                    pixels.append(unnamed_input(data, options, format, ORDINARY_PIXELS).data)
                    flags[position] = True
                except (BadImage, MemoryError):
                    pixels.append(memoryview(bytes(3 * format.size**2)))
            replies.writelines([*pixels, flags])
            replies.flush()


if __name__ == "__main__":
    main()

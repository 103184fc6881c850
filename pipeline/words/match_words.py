"""A program that matches words against patterns, with a time limit for each. It imports nothing of wordtable.

Only a signal can stop Python's `re`, and only on a main thread, so this runs as a process of its own.
"""

import json
import re
import signal
import sys


def main() -> None:
    """Read patterns, flags, words and seconds as JSON. Print 1 or 0 for each word, until one takes too long."""
    pattern, flags, words, seconds = json.load(sys.stdin)
    compiled = re.compile(pattern, flags)
    signal.signal(signal.SIGVTALRM, lambda *_: sys.exit(0))
    for word in words:
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
        sys.stdout.write("1" if compiled.fullmatch(word) else "0")
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)


if __name__ == "__main__":
    main()

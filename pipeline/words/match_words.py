"""A script that matches words against a pattern, with a time limit for each word. It does not import wordtable.

Only a signal on the main thread can interrupt Python's `re`, so this runs as a subprocess. The `regex` package has a
timeout, but would select other words: its character classes differ on combining marks and on numbers such as ².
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

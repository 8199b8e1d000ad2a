"""Runs a command, and prints its wall time in seconds and its peak resident bytes.

A child's peak starts at its parent's size, so the parent must be a process as small as this one.
"""

import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    start = time.perf_counter()
    subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
    unit = 1 if sys.platform == "darwin" else 1024
    print(time.perf_counter() - start, unit * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)

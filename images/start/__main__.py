"""Run as `python start JOB`, where JOB is the JSON file that envpin's `start/child.py` writes."""

import os
import sys

if __name__ == "__main__":
    here = os.path.dirname(os.path.abspath(__file__))
    others = [path for path in sys.path if os.path.abspath(path) != here]
    sys.path[:] = [os.path.dirname(here), *others]

    from start.run import main

    # A project may have modules of these names.
    sys.path[:] = others
    for name in [name for name in sys.modules if name.partition(".")[0] in ("start", "smoke")]:
        del sys.modules[name]
    main(sys.argv.pop())

"""`python -m kiteray.verbs.job`, the command of a submitted job. Submitters of every release send this name."""

import sys

from kiteray.jobs.entry import main

if __name__ == "__main__":
    sys.exit(main())

import gc
import sys

_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def run() -> int:
    """The command line in a process of its own. Modules and graphs last to its end, so it seldom looks for garbage."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    from tidlcheck.cli import main

    status = main()
    gc.freeze()
    return status


if __name__ == "__main__":
    sys.exit(run())

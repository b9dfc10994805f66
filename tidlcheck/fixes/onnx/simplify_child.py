"""The child process of `fix --simplify`. Its arguments: the model, the file to write, and a memory limit in bytes."""

import contextlib
import sys


def main(source: str, target: str, memory: str) -> None:
    # Windows has no such limits, and a lower one that is already set may not be raised.
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (int(memory), int(memory)))

    import onnx
    import onnxsim

    onnx.save(onnxsim.simplify(onnx.load(source))[0], target)


if __name__ == "__main__":
    del sys.path[0]  # This folder, whose modules must not shadow others.
    main(*sys.argv[1:])

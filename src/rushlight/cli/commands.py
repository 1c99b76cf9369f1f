"""The command line's arguments, and its errors as single lines."""

from __future__ import annotations

import argparse
import platform
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from rushlight.ir.errors import DeviceError


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and give its exit status."""
    options = _parser().parse_args(arguments)
    try:
        if options.command == "demo":
            from rushlight.cli.demo import demo

            demo(options.data, options.epochs, options.device)
        else:
            _info()
    except (OSError, DeviceError) as error:
        print(f"rushlight: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("rushlight: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="rushlight", description="Arrays and training, run as fused machine code."
    )
    parser.add_argument("--version", action="version", version=f"rushlight {version('rushlight')}")
    commands = parser.add_subparsers(dest="command", required=True)
    summary = "train a small convolutional network, and print its test accuracy"
    demo = commands.add_parser("demo", help=summary, description=summary)
    demo.add_argument(
        "--data",
        type=Path,
        metavar="DIR",
        help="a folder of MNIST-format files, gzipped or not (default: 1,797 bundled digits)",
    )
    demo.add_argument(
        "--epochs",
        type=_count,
        metavar="N",
        help="passes over the training images (default: 15, or 4 with --data)",
    )
    demo.add_argument("--device", metavar="D", help="where to train (default: cpu)")
    commands.add_parser("info", help="print the target, the threads and the kernel cache")
    return parser


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"needs a whole number of at least 1, not {text!r}")
    return int(text)


def _info() -> None:
    from rushlight.backends.cpu import describe

    facts = {"rushlight": version("rushlight"), "python": platform.python_version(), **describe()}
    width = max(map(len, facts))
    for name, fact in facts.items():
        print(f"{name:{width}}  {fact}")

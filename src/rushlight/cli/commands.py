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
        elif options.command == "chat":
            from rushlight.cli.chat import chat

            return chat(options)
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
    summary = "talk with a language model"
    _add_chat_options(commands.add_parser("chat", help=summary, description=summary))
    commands.add_parser("info", help="print the target, the threads, the kernel cache and the GPU")
    return parser


def _add_chat_options(chat: argparse.ArgumentParser) -> None:
    chat.add_argument("model", metavar="MODEL", help="a name on the Hugging Face hub, or a folder")
    chat.add_argument("--bits", type=int, choices=(4, 8), help="quantise the model")
    chat.add_argument("--prompt", metavar="TEXT", help="answer this one message, and exit")
    chat.add_argument("--system", metavar="TEXT", help="replace the model's own instructions")
    chat.add_argument(
        "--temperature",
        type=float,
        metavar="T",
        help="0 takes the likeliest token (default: as the model's publisher advises, or 0)",
    )
    chat.add_argument("--seed", type=int, metavar="N", help="make the draws repeat")
    chat.add_argument(
        "--max-tokens",
        type=_count,
        default=1024,
        metavar="N",
        help="the longest reply (default: %(default)s)",
    )


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"needs a whole number of at least 1, not {text!r}")
    return int(text)


def _info() -> None:
    from rushlight.backends.cpu import describe
    from rushlight.backends.webgpu import adapter

    facts = {"rushlight": version("rushlight"), "python": platform.python_version(), **describe()}
    facts["webgpu"] = adapter.description()
    width = max(map(len, facts))
    for name, fact in facts.items():
        print(f"{name:{width}}  {fact}")

"""Streams a language model's reply to a prompt, and prints its rates."""

import argparse
import sys

import clusterjit
from clusterjit._generation.tokenizer import Messages
from clusterjit.cli import arguments as shared
from clusterjit.cli import display

USAGE = "%(prog)s FOLDER --prompt TEXT [OPTION...]"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="FOLDER", help="a decoder, with its configuration and tokenizer")
    add(
        "--prompt",
        required=True,
        metavar="TEXT",
        help="the user's message, or - for standard input",
    )
    add("--system", metavar="TEXT", help="a system message to go before it")
    add("--raw", action="store_true", help="continue the prompt, without the chat template")
    add("--max-new-tokens", type=int, default=256, metavar="N", help="default: %(default)s")
    add("--stop", action="append", metavar="TEXT", help="end the reply before this")
    add("--temperature", type=float, metavar="T", help="default: 0, or 1 with --top-k or --top-p")
    add("--top-k", type=int, default=0, metavar="K", help="draw from the K likeliest tokens")
    add("--top-p", type=float, default=1.0, metavar="P", help="or from the likeliest that total P")
    add("--seed", type=int, metavar="N", help="of the draws (default: a new one)")
    shared.add_option_arguments(parser)


def _rate(tokens: int, seconds: float) -> str:
    return f"{tokens / seconds:.1f} tokens/s" if tokens and seconds else "no rate"


def main(arguments: argparse.Namespace) -> int:
    text = sys.stdin.read() if arguments.prompt == "-" else arguments.prompt
    with clusterjit.Generator(arguments.folder, **shared.options(arguments)) as generator:
        prompt: str | Messages = text
        if not arguments.raw and generator.tokenizer().template() is not None:
            roles = {"system": arguments.system, "user": text}
            prompt = [{"role": role, "content": x} for role, x in roles.items() if x is not None]
        elif arguments.system is not None:
            raise clusterjit.OptionError("--system needs a chat template, and no --raw")
        sampling = {
            name: vars(arguments)[name] for name in ("temperature", "top_k", "top_p", "seed")
        }
        for piece in generator.text(prompt, arguments.max_new_tokens, arguments.stop, **sampling):
            # A model must not send the terminal commands.
            shown = (c if c in "\n\t" else display.printable(c) for c in piece)
            print("".join(shown) if sys.stdout.isatty() else piece, end="", flush=True)
        print(flush=True)
        done = generator.statistics
    print(
        f"prompt: {display.count(done.prompt_tokens, 'token')}, {_rate(done.prompt_tokens, done.prompt_seconds)}; "
        f"reply: {display.count(done.new_tokens, 'token')}, {_rate(done.new_tokens - 1, done.decoding_seconds)}",
        file=sys.stderr,
    )
    return 0

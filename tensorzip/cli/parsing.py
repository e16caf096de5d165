"""Reading the command line, and working out what was meant by a word that has no place in it."""

import argparse
import os
import re
from collections.abc import Collection, Iterable, Sequence
from typing import NoReturn

from tensorzip import __version__
from tensorzip.cli.messages import say

_MISUSED = 2

# What other programs call our commands.
_OTHER_NAMES = {
    "compress": ("c", "pack", "zip"),
    "decompress": ("d", "x", "extract", "uncompress", "unpack", "unzip"),
    "info": ("l", "list", "ls", "show"),
    "verify": ("t", "check", "test"),
    "--help": ("help",),
    "--version": ("version",),
}
# The options of gzip and zstd, and what to do here.
_HABITS = {
    r"-d[a-z]{0,2}|--(de|un)compress": "use `tensorzip decompress`",
    r"-l|--list": "use `tensorzip info`",
    r"-t|--test": "use `tensorzip verify`",
    r"-[cfq]*k[cfq]*|--keep|--rm": "inputs are always kept",
    r"-r[a-z]{0,2}|--recursive": "`compress` takes a folder as it is; otherwise name the files, as FOLDER/* does",
    r"-\d+|--fast|--best|--level": "`compress` and `convert` take --quality 0, 1 or 2",
}


class Parser(argparse.ArgumentParser):
    """Options are not abbreviated, so that adding one can never break a script."""

    def __init__(self, prog: str, description: str, examples: str) -> None:
        super().__init__(
            prog,
            description=description,
            epilog=f"examples:\n{examples}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        self.add_argument("-V", "--version", action="version", version=f"tensorzip {__version__}")

    def error(self, message: str) -> NoReturn:
        say(f"{message.removeprefix('argument ')} (see `{self.prog} --help`)")
        raise SystemExit(_MISUSED)

    def read(self, words: Sequence[str]) -> argparse.Namespace:
        if "" in words:  # as a path, it would mean the current folder
            self.error("an argument is empty; is a shell variable unset?")
        if "--" in words:  # options may come between files, but the intermixed parser of older Pythons loses a "--"
            arguments, strays = self.parse_known_args(words)
        else:
            arguments, strays = self.parse_known_intermixed_args(words)
            # argparse takes gzip's -9 for a negative number, and so for a file.
            strays += [name for name in map(str, getattr(arguments, "inputs", ())) if re.fullmatch(r"-\d+", name)]
        if strays:
            self.error(self._explain(strays[0]))
        return arguments

    def _explain(self, stray: str) -> str:
        known = re.findall(r"^  (?:-\w.*?, )?(--[\w-]+)", self.format_help(), re.MULTILINE)
        if not stray.startswith("-"):
            advice = "name the output with -o" if "--output" in known else None
            return _advised(f"{stray} is one argument too many", advice)
        option = stray.partition("=")[0]
        if option in ("-o", "--output") and "OUT" in self.format_usage().split():
            return f"there is no option {option}; the output is the second argument"
        return _advised(f"there is no option {option}", _habit(option) or _guess(option, known) or _dashed_name(stray))


def not_a_command(word: str, commands: Collection[str]) -> str:
    if word.startswith("-"):
        return _advised(f"a command must come first, not {word}", _habit(word))
    meant = next((name for name, others in _OTHER_NAMES.items() if word in others), None)
    advice = f"did you mean {meant}?" if meant else _guess(word.lower(), commands)
    return _advised(f"{word!r} is not a command", advice or f"the commands are {', '.join(commands)}")


def _habit(option: str) -> str | None:
    return next((advice for pattern, advice in _HABITS.items() if re.fullmatch(pattern, option)), None)


def _guess(word: str, known: Iterable[str]) -> str | None:
    from difflib import get_close_matches

    spellings = {name.lstrip("-"): name for name in known}
    close = get_close_matches(word.lstrip("-"), spellings, n=1, cutoff=0.7)
    return f"did you mean {spellings[close[0]]}?" if close else None


def _dashed_name(word: str) -> str | None:
    return f"for the file of that name, write ./{word}" if os.path.lexists(word) else None


def _advised(mistake: str, advice: str | None) -> str:
    return f"{mistake}; {advice}" if advice else mistake

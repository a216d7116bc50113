"""IPython's syntax to plain Python, line for line, so that line numbers stay true.

IPython's own transformer drops lines, hides a timed cell inside a string, and takes quadratic time.
"""

import ast
import re
import textwrap

_WRAPPERS = {"time", "timeit", "capture", "prun", "memit", "debug", "snakeviz", "scalene"}
"""Magics that only watch the Python given to them. Every other one is dropped."""

_OPTIONS = re.compile(r"(?:(?:-[nrplsTDv]\s+\S+|--?[A-Za-z][\w-]*)(?:\s+|$))*")
_TARGET = r"(?:(?P<target>[\w.,()\[\] ]{1,200}?)= *)?"
_ESCAPE = re.compile(_TARGET + r"(?P<escape>%%|%|!|\?)(?P<rest>.*)", re.DOTALL)
_TRANSFORMED = re.compile(_TARGET + r"(?P<call>get_ipython\(\)\.\w+\(.*\))\s*", re.DOTALL)
_HELP = re.compile(r"[\w.*\[\]]+\?\??\s*")
_AUTOMAGIC = re.compile(
    r"\s*(pip3?|conda|mamba|uv|ls|cd|cat|mkdir|matplotlib|load_ext) +[\w./~-].*"
)
_PROMPT = re.compile(r"^(>>>|\.\.\.(?!:)|In \[\d+\]:| *\.{3,}:)( |$)", re.MULTILINE)
_TOKEN = re.compile(r"""\\.|\\$|'''|\"\"\"|['"#()\[\]{}]""")
_WIDEST_INDENT = 80


def plain_python(source: str) -> str:
    """Timed and captured code is unwrapped. Shell commands and other magics become `pass`."""
    source = source.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff")
    if _AUTOMAGIC.fullmatch(source.rstrip()) and not re.match(r"\s*\w+ +[-/]?=", source):
        return ""
    pending = _lines_to_read(source)
    done: list[str] = []
    brackets, quote, continued = 0, "", False
    while pending:
        line = pending.pop()
        if not (brackets or quote or continued) and (magic := _magic(line.lstrip())):
            indent = line[: len(line) - len(line.lstrip())]
            target, escape, rest, body = magic
            name, _, argument = rest.strip().partition(" ")
            argument = _without_options(argument.strip())
            if escape == "%%":
                if name not in _WRAPPERS and body is None:
                    break
                done.append(indent + (argument if name == "timeit" else ""))
                if name in _WRAPPERS:
                    if body is not None:
                        pending += _lines_to_read(textwrap.indent(body, indent[:_WIDEST_INDENT]))
                    elif len(done) < 10:
                        pending = _lines_to_read("\n".join(reversed(pending)))
                continue
            if escape == "%" and name in _WRAPPERS and argument:
                line = indent + (f"{target}= " if target else "") + argument
            else:
                done.append(indent + (f"{target}= []" if target else "pass"))
                while line.endswith("\\") and pending:
                    line = pending.pop()
                    done.append("")
                continue
        done.append(line)
        brackets, quote, continued = _state_after(line, brackets, quote)
    return "\n".join(done)


def _lines_to_read(source: str) -> list[str]:
    """Last line first, without the margin and the prompts of pasted code."""
    if source.lstrip("\n").startswith((" ", "\t")):
        source = textwrap.dedent(source)
    if source.lstrip().startswith((">>>", "In [")):
        source = _PROMPT.sub("", source)
    return source.split("\n")[::-1]


def _without_options(argument: str) -> str:
    options = _OPTIONS.match(argument)
    return argument[options.end() :] if options else argument


def _magic(line: str) -> tuple[str, str, str, str | None] | None:
    """The assignment's target, the escape, the rest of the line and a transformed cell's body."""
    if found := _ESCAPE.fullmatch(line):
        return found["target"] or "", found["escape"], found["rest"], None
    if _HELP.fullmatch(line):
        return "", "?", line, None
    if not (found := _TRANSFORMED.fullmatch(line)):
        return None
    target = found["target"] or ""
    try:
        call = ast.parse(found["call"], mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Attribute):
        return None
    words = [str(word.value) for word in call.args if isinstance(word, ast.Constant)]
    if call.func.attr == "run_cell_magic" and len(words) == 3:
        return target, "%%", " ".join(words[:2]), words[2].removesuffix("\n")
    if call.func.attr in ("run_line_magic", "magic"):
        return target, "%", " ".join(words), None
    return target, "!", "", None


def _state_after(line: str, brackets: int, quote: str) -> tuple[int, str, bool]:
    """Open brackets, the open string's quote, and whether a backslash continues the line."""
    continued = False
    position = 0
    while found := _TOKEN.search(line, position):
        token, position = found[0], found.end()
        if token == "\\":
            continued = True
        elif quote:
            if token.startswith(quote):
                position, quote = found.start() + len(quote), ""
        elif token == "#":
            break
        elif token[0] in "'\"":
            quote = token
        elif token in "([{":
            brackets += 1
        elif token in ")]}":
            brackets = max(brackets - 1, 0)
    return brackets, quote if len(quote) == 3 or continued else "", continued

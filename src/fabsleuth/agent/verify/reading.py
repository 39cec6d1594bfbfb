"""Reads a sentence as clauses of names and numbers. Claims and findings are read the same way."""

import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from fabsleuth.core.wording import PREFIXES, QUOTATION

WORDS: dict[str, Any] = tomllib.loads(Path(__file__).with_name("words.toml").read_text("utf-8"))

_CITATION = re.compile(r"\s*[\[(]\s*E\d+(?:\s*(?:[,;&]|and)\s*E\d+)*\s*[\])]")
_QUOTATION_OR_END = re.compile(
    rf"{QUOTATION.pattern}|(?<!\bvs\.)(?<!\be\.g\.)(?<!\bi\.e\.)(?<!\bapprox\.)(?<!^\d\.)(?<=[.!?])\s+|\n+",
    re.MULTILINE,
)
_SPELT = {
    **dict(
        zip(
            ["two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"],
            range(2, 13),
            strict=True,
        )
    ),
    **dict(
        zip(
            ["thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen"],
            range(13, 19),
            strict=True,
        )
    ),
    **dict(
        zip(
            ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"],
            range(20, 100, 10),
            strict=True,
        )
    ),
    **{"nineteen": 19, "hundred": 100, "thousand": 1000, "zero": 0},
}
NUMBERED = ("bin", "site", "wafer", "slot", "head", "ticket", "page", "slide", "x", "y")
_ATOM = r"""
    (?P<date>\d{4}-\d\d(?:-\d\d)?)(?:[T\ ]\d\d:\d\d(?::[\d.]+)?)?
    | \b(?P<kinds>bin|site|wafer|slot)s\ (?P<list>W?\d+(?:(?:,\ |,?\ and\ )W?\d+\b(?![.,]\d|\ ?%%))+)
    | \b(?:[hs]b?)?(?P<kind>%(kinds)s)[\ =\#]{0,3}W?(?P<index>-?\d+)\b(?![.,]\d|\ ?%%|-\w)
    | (?<![\w.])(?P<degrees>-?\d+)(?:\ ?°C|(?-i:C))\b
    | \bW(?P<wafer>\d{1,2})\b(?![-.]\w)
    | (?<![\w.])(?P<known>%(known)s)(?!\w|[-.]\w)
    | (?P<about>(?:about|roughly|around|approximately|nearly|~)\ ?)?
      (?<![\w.])(?P<number>[-−]?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?(?:e[-+]?\d+)?|\b(?:%(spelt)s)\b)
      (?:\ ?(?P<percent>%%|percent\b|per\ cent\b)
      |\ ?(?-i:(?P<prefix>[GMkmµμunpf])?(?P<unit>V|A|s|Hz|[Oo]hms?|Ω|F|W|m))\b
      |[°x×Cσ]{0,2}(?![\w]|\.\d))
    | (?P<code>\b(?=[\w.-]*[\d_])\w+(?:[-.]\w+)*|(?-i:\b[A-Z]{3,}\b))
"""
_BREAK = re.compile(
    r"[;:()—]|,\s|\s(?:and|but|while|whereas|versus|vs\.?|against|compared|because|so|with|to(?= \d))\s"
)


@dataclass(frozen=True)
class Number:
    """A figure, where `slack` is what its rounding allows and `scale` what its unit's prefix means."""

    text: str
    value: float
    slack: float
    percent: bool = False
    scale: float = 1.0
    unit: str = ""
    before: str = ""
    after: str = ""


@dataclass
class Clause:
    text: str
    names: set[str] = field(default_factory=set)
    numbers: list[Number] = field(default_factory=list)
    prose: str = ""


@cache
def cue(pattern: str) -> re.Pattern[str]:
    """A named cue of words.toml, or any other expression from there, as whole words."""
    return re.compile(rf"(?<![^\W_])(?:{WORDS['cues'].get(pattern, pattern)})(?![^\W_])", re.IGNORECASE)


def sentences(text: str) -> list[str]:
    """Sentences, each with the citations that follow its full stop. A quotation stays in its sentence."""
    text = re.sub(rf"([.!?])((?:{_CITATION.pattern})+)\.?", r"\2\1", text)
    parts, start = [], 0
    for found in _QUOTATION_OR_END.finditer(text):
        if not found[0].startswith("“"):
            parts.append(text[start : found.start()])
            start = found.end()
    return [part.strip() for part in [*parts, text[start:]] if re.search(r"\w", part)]


def citations(sentence: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"E\d+", " ".join(_CITATION.findall(sentence)))))


def without_citations(sentence: str) -> str:
    return _CITATION.sub("", sentence).strip()


def numbered(kind: str, index: str | int) -> str:
    return f"{kind.lower()} {int(index)}"


class Reader:
    """Reads text, taking the given phrases as names beside everything that looks like one."""

    def __init__(self, phrases: Iterable[str] = ()) -> None:
        known = "|".join(map(re.escape, sorted(phrases, key=len, reverse=True))) or "(?!)"
        parts = {"known": known, "kinds": "|".join(NUMBERED), "spelt": "|".join(_SPELT)}
        self._atom = re.compile(_ATOM % parts, re.IGNORECASE | re.VERBOSE)

    def clauses(self, sentence: str) -> list[Clause]:
        sentence = " ".join(sentence.split())
        atoms = list(self._atom.finditer(sentence))
        prose = self._atom.sub(lambda atom: "#" * len(atom[0]), sentence)
        breaks = [found.start() for found in _BREAK.finditer(re.sub(r"#", "0", prose))]
        clauses = []
        for start, end in zip([0, *breaks], [*breaks, len(sentence)], strict=True):
            clause = Clause(sentence[start:end], prose=prose[start:end])
            for atom in atoms:
                if start <= atom.start() < end and atom["number"]:
                    clause.numbers.append(_number(atom, prose[start : atom.start()], prose[atom.end() : end]))
                elif start <= atom.start() < end:
                    clause.names |= _names(atom)
            clauses.append(clause)
        return clauses

    def names(self, text: str) -> set[str]:
        return {name for atom in self._atom.finditer(text) if not atom["number"] for name in _names(atom)}

    def numbers(self, text: str) -> list[Number]:
        return [_number(atom, "", "") for atom in self._atom.finditer(text) if atom["number"]]


def _names(atom: re.Match[str]) -> set[str]:
    if atom["degrees"]:
        return {f"{atom['degrees']} °c"}
    if atom["list"]:
        return {numbered(atom["kinds"], index) for index in re.findall(r"\d+", atom["list"])}
    if atom["kind"] or atom["wafer"]:
        return {numbered(atom["kind"] or "wafer", atom["index"] or atom["wafer"])}
    return {(atom["date"] or atom[0]).casefold()}


def _number(atom: re.Match[str], before: str, after: str) -> Number:
    written = atom["number"].lower().replace(",", "").replace("−", "-")
    written = str(_SPELT.get(written, written))
    digits, _, exponent = written.partition("e")
    decimals = len(digits.partition(".")[2])
    if atom["about"] and not decimals and len(digits) > 2:
        decimals = len(digits.rstrip("0")) - len(digits)
    prefix = (atom["prefix"] or "").translate(str.maketrans("uμ", "µµ"))
    return Number(
        text=atom[0].strip(),
        value=float(written),
        slack=0.5001 * float(f"1e{int(exponent or 0) - decimals}"),
        percent=bool(atom["percent"]),
        scale=10.0 ** PREFIXES[prefix],
        unit=prefix + (atom["unit"] or ""),
        before=before,
        after=after,
    )

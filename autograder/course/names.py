"""Students' ids and names: making an id that is safe in a path, and comparing spellings."""

import hashlib
import re
import unicodedata

_LONGEST_ID = 60


def student_id(name: str) -> str:
    """Keep the name if it is safe in a path. Otherwise a digest keeps different names apart."""
    safe = re.sub(r"[^\w .,@+'()-]", "_", name).strip(" .").lstrip("-")
    safe = safe.encode()[: 2 * _LONGEST_ID].decode(errors="ignore")
    if safe and safe == name:
        return name
    return f"{safe or 'student'}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def id_in_download(name: str, number: str) -> str:
    """Make an id from an LMS's name and number, so that it doesn't depend on the classmates."""
    letters = unicodedata.normalize("NFC", _without_accents(name))
    words = "-".join(re.findall(r"[^\W_]+", letters))
    return student_id("_".join(filter(None, [words[:_LONGEST_ID], number])))


def identifier(text: str) -> str:
    """Spell an id the same before and after a spreadsheet has taken it for a number."""
    number = re.fullmatch(r"0*(\d+?)([.,]0+)?", text.strip().removeprefix("'"))
    return number[1] if number else text.strip().casefold()


def name_words(name: str) -> list[str]:
    """Split a name. Apostrophes are dropped, as Moodle drops them from a folder's name."""
    return re.findall(r"[^\W_]+", _without_accents(re.sub("['’`]", "", name)))


def names_differ(one: str, other: str) -> bool:
    """Compare names, with the family name first or last. A missing name differs from none."""
    ours, theirs = name_spellings(one), name_spellings(other)
    return bool(ours and theirs) and not ours & theirs


def name_spellings(name: str) -> set[str]:
    """Run a name's words together, starting from each of them."""
    words = name_words(name)
    return {"".join(words[start:] + words[:start]) for start in range(len(words))}


def _without_accents(name: str) -> str:
    letters = unicodedata.normalize("NFKD", name.casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))

"""Users' names and strings as text that C and C++ read as nothing else."""

import re

_KEYWORDS = """
alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t
char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr
constinit continue decltype default delete do double dynamic_cast else enum explicit export
extern false float for friend goto if inline int long mutable namespace new noexcept not not_eq
nullptr operator or or_eq private protected public register reinterpret_cast requires restrict
return short signed sizeof static static_assert static_cast struct switch template this
thread_local throw true try typedef typeid typename typeof typeof_unqual union unsigned using
virtual void volatile wchar_t while xor xor_eq
"""
_MACROS = "I complex errno imaginary linux noreturn stderr stdin stdout unix"
_RESERVED = frozenset(f"{_KEYWORDS} {_MACROS}".split())


def word(name: str) -> str:
    """The name in letters, digits and single underscores, for a part of an identifier."""
    spelled = re.sub(r"[^\x00-\x7f]", lambda found: f"u{ord(found[0]):04x}", name)
    return re.sub(r"[^A-Za-z0-9]+", "_", spelled).strip("_") or "unnamed"


def identifier(name: str) -> str:
    """The name as a C identifier that is no keyword, nor a type or macro of a standard header."""
    plain = word(name)
    if plain[0].isdigit():
        return f"item{plain}"
    is_taken = plain in _RESERVED or plain.endswith("_t") or (plain.isupper() and len(plain) > 1)
    return f"{plain}_" if is_taken else plain


class Names:
    """Hands out each name once."""

    def __init__(self, *taken: str) -> None:
        self._taken = set(taken)

    def new(self, wanted: str) -> str:
        name, number = wanted, 1
        while name in self._taken:
            number += 1
            name = f"{wanted.rstrip('_')}_{number}"
        self._taken.add(name)
        return name


def string(text: str) -> str:
    """The text as a C literal.

    Octal escapes end after three digits, and "?" could start a trigraph.
    """
    data = text.replace("\0", "\\x00").encode("utf-8", "surrogatepass")
    escaped = re.sub(rb'[^ -~]|["\\?]', lambda found: b"\\%03o" % found[0][0], data)
    return f'"{escaped.decode()}"'


def comment(text: str) -> str:
    """The text as a C comment of one line, whose end cannot join it to the next."""
    printable = "".join(it if it.isprintable() else ascii(it)[1:-1] for it in text)
    return "// " + re.sub(r"\\\s*$", r"\\.", printable.replace("??/", "?? /"))

"""The one redactor. It knows a credential by its form, or as the value of an environment variable."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from functools import cache, partial

_HIDDEN = "****"
_WORDS = ("token", "secret", "password", "passwd", "passphrase", "credential", "credentials")
_KEYS = ("api", "access", "secret", "private", "account", "license")
_SECRET_NAMES = (*_WORDS, *(f"{kind}{joint}key" for kind in _KEYS for joint in ("_", "-", "")), "_pat", "_pass", "_pwd")
_NAME = "(?i:" + "|".join(_SECRET_NAMES) + ")"
# Not a variable that stands for the value, nor one that is hidden already.
_VALUE = r"""(?!["']?(?:\$\{?\w|\*\*\*\*))(?:"[^"\n]+"|'[^'\n]+'|["']?[^\s"'&]+)"""
_URL = r"""(?i)\b(?!file:)[a-z][a-z0-9+]{1,15}://[^\s"'`<>]+"""
_UNESCAPED_LOGIN = r"://[^/\s:]*:(?!\d+/)\S*@"

_PRIVATE_KEY = r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----"
# Tokens that their issuers mark with a prefix.
_ISSUED_TOKEN = (
    r"\b(?:(?:hf_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|nvapi-|pypi-Ag|sk-(?=[\w-]{0,60}[A-Z\d]))[\w-]{16,}"
    r"|(?:AKIA|ASIA)[A-Z\d]{16}\b|AIza[\w-]{35}|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*)"
)

# The words of which a text must have one, in lower case, for the pattern to be worth compiling; and the pattern, in
# which all after the first group is the credential.
_FORMS = (
    (("://",), r"(://)[^/\s]*(?=@)"),
    (
        ("?", "&"),
        r"(?i)([?&][\w.-]{0,40}(?:token|key|secret|password|signature|credential|sig|auth)=)(?!\$\{\w+\})[^&\s]+",
    ),
    (("private key",), rf"({_PRIVATE_KEY})(?:[\w\s+/=:,\\]|-(?!----))+"),
    (("authorization", "cookie"), r"""(?i)((?:authorization|cookie)["']?[ \t]*[:=][ \t]*["']?)[^\n"']+"""),
    (("bearer ", "basic "), r"(?i)(\b(?:bearer|basic) )(?=[a-z]{0,99}[\d=_]|(?-i:.[a-z]{0,99}[A-Z]))[\w.~+/=-]{6,}"),
    (_SECRET_NAMES, rf"""({_NAME}["']?(?:[ \t]*=(?!=)|:(?!:))[ \t]*){_VALUE}"""),
    (_SECRET_NAMES, rf"((?<![\w-])--[\w-]{{0,30}}{_NAME}(?:[ \t]+|[\"'], ?))(?!-){_VALUE}"),
    (("login",), rf"(\blogin\s+\S+\s+password\s+|\blogin\b[^\n]{{0,200}}? -p ?){_VALUE}"),
    (("-u",), r"((?<![\w-])(?:-u|--user|--proxy-user)[ =]?[\"']?(?!\d+:)[^\s:/]{1,99}:)(?!//)[^\s\"']+"),
    (
        ("hf_", "gh", "github_", "glpat", "xox", "nvapi", "pypi-ag", "sk-", "kia", "asia", "aiza", "eyj"),
        f"(){_ISSUED_TOKEN}",
    ),
)
_NOT_A_CREDENTIAL = r"(?i)(?:(?:pad|bos|eos|unk|sep|cls|mask|next|unexpected|invalid)[_ ]|\btik)token\Z"
_NAMES_A_BUILD = r"cu\d+|rocm[\d.]+|cpu|xpu|v?\d+(\.\d+){1,2}([+.]\w*[a-z]\w*)?"

_in_urls: dict[str, set[str]] = {}
"""The variables that were put into a URL, each with the hosts that it went to."""


def note_variable(name: str, host: str) -> None:
    """Remember that a URL on `host` holds this variable's value, which may therefore be a credential."""
    _in_urls.setdefault(name, set()).add(host.lower())


def redact(text: str) -> str:
    """Hide every credential in `text`."""
    return _redact(text, _secret_variables())


def excerpt(text: str) -> str:
    """Quote enough of a user's line to find it by. Credentials go first, since a cut could hide them from `redact`."""
    text = redact(re.sub(_UNESCAPED_LOGIN, "://****@", text))
    return repr(text if len(text) <= 80 else text[:77] + "...")


def redacted_json(document: Mapping[str, object]) -> dict[str, object]:
    """Return a document with every string in it redacted."""
    hide = cache(partial(_redact, secrets=_secret_variables()))

    def walk(value: object) -> object:
        if isinstance(value, Mapping):
            return {key: walk(item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return [walk(item) for item in value]
        return hide(value) if isinstance(value, str) else value

    return {key: walk(item) for key, item in document.items()}


def holds_credential(text: str) -> bool:
    """Tell whether a file's text surely holds one: a URL's password or token, a private key, or an issued token.

    `redact` hides much more, since a wrong guess costs it nothing. A name, as in `password = ask()`, is no sign here.
    """
    literal = r"""[^\s/@$<>{}*"'`%]"""
    in_urls = (
        rf"://[^\s/@:]*:(?:{literal}|%[0-9A-Fa-f]{{2}})+@[\w$]",
        rf"(?i:https?)://(?={literal}{{16}}|[a-zA-Z_-]*\d){literal}+@\w",
        rf"://[^\s?]{{1,2000}}\?(?:[^\s&]{{0,500}}&){{0,20}}[\w-]{{0,20}}(?:{_NAME}|sig|[sS]ignature|auth)={literal}{{6,}}",
    )
    if "://" in text and any(re.search(pattern, text) for pattern in in_urls):
        return True
    if "PRIVATE KEY" in text and re.search(rf"{_PRIVATE_KEY}(?:\s|\\n)+[\w+/:-]{{4}}", text):
        return True
    tokens = (match for match in re.finditer(f"(){_ISSUED_TOKEN}", text) if re.search(r"\d|[a-z][A-Z]", match[0]))
    return any(_hidden(match) != match[0] for match in tokens)


def conceal(text: str) -> str:
    """Write `${NAME}` for the value of a variable that may be a credential. Expanding it gives the same URL again."""
    return _conceal(text, _secret_variables())


def _redact(text: str, secrets: dict[str, str]) -> str:
    text = _conceal(text, secrets)
    lower = text.lower()
    for signs, pattern in _FORMS:
        if any(sign in lower for sign in signs):
            text = re.sub(pattern, _hidden, text)
    return text


def _hidden(match: re.Match[str]) -> str:
    """Keep a tokenizer's or a parser's token, and an identifier such as `hf_hub_download_with_retries`."""
    lead, value = match[1], match[0][len(match[1]) :]
    name = match.string[max(0, match.start() - 12) : match.start()] + lead.rstrip("\"' \t=:")
    if re.search(_NOT_A_CREDENTIAL, name) or (not lead and re.fullmatch(r"[a-z]+(_[a-z\d]{1,12}){2,}", value)):
        return match[0]
    quote = value[0] if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'" else ""
    return f"{lead}{quote}{_HIDDEN}{quote}"


def _secret_variables() -> dict[str, str]:
    """Return the variables that are named as credentials. A plain word or a path would turn up in any text."""
    named = {name: os.environ[name] for name in os.environ if name.lower().endswith(_SECRET_NAMES)}
    chosen = [name for name, value in named.items() if len(value) >= 8 and not re.fullmatch(r"[a-z]+|\d+|/.*", value)]
    return {name: named[name] for name in sorted(chosen, key=lambda name: (name not in _in_urls, name))}


def _conceal(text: str, secrets: dict[str, str]) -> str:
    if _in_urls and "://" in text:
        text = re.sub(_URL, lambda url: _conceal_url(url[0]), text)
    for name, value in secrets.items():
        if value in text or "%" in text:
            text = re.sub(_spellings(value), f"${{{name}}}", text)
    return text


def _conceal_url(url: str) -> str:
    host = re.split(r"[/?#]", url.partition("://")[2])[0].rpartition("@")[2].lower()
    for name in sorted(_in_urls, key=lambda name: (-len(os.environ.get(name, "")), name)):
        for pattern, written in _stand_ins(name, os.environ.get(name, ""), host in _in_urls[name]):
            url = re.sub(pattern, written, url)
    return url


def _stand_ins(name: str, value: str, same_host: bool) -> Iterator[tuple[str, str]]:
    """Yield each pattern that gives a variable's value away in a URL, with what to write for it."""
    variable = f"${{{name}}}"
    if "://" in value:
        scheme, _, rest = value.partition("://")
        host, slash, path = rest.partition("/")
        start = rf"(?i:{re.escape(scheme)}://(?:[^/@]*@)?{re.escape(host.rpartition('@')[2])})"
        yield rf"{start}{_spellings((slash + path).rstrip('/'))}(?![\w-])", variable
        # An index's files often lie beside its pages, below the same token.
        folders = path.partition("?")[0].strip("/").split("/")
        for depth in range(1, len(folders)):
            yield start + _spellings(f"/{'/'.join(folders[:-depth])}/"), f"{variable}/{'../' * depth}"
    elif re.fullmatch(_NAMES_A_BUILD, value):
        return
    elif len(value) >= 8 and (same_host or re.search(r"\d", value) or name.lower().endswith(_SECRET_NAMES)):
        yield _spellings(value), variable
    elif len(value) >= 4 and same_host:
        yield rf"(?<![\w{{]){_spellings(value)}(?![\w:])", variable


def _spellings(value: str) -> str:
    """Return a pattern for `value`, with any of its characters percent-encoded."""
    return "".join(
        char
        if char.isascii() and char.isalnum()
        else f"(?:{re.escape(char)}|(?i:%{char.encode(errors='surrogateescape').hex('%')}))"
        for char in value
    )

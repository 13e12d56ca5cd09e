"""Tell a page of a package index from whatever else a server sends with status 200."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage
    from requests import Response

NOT_A_PAGE = "the answer is not a page of a package index, but perhaps a sign-in page"
_FILE = r"(?i)\.(whl|tar\.\w+|tgz|zip|egg)([?#]|$)"
_EMPTY_LISTING = r"(?i)pypi:repository-version|<(title|h1)>[^<]*(links for|index of|directory listing)"
_INTERACTIVE = r"(?i)<(form|input|script|iframe)\b|http-equiv=.?refresh"


def files_on(response: Response, name: str) -> list[DistributionPackage]:
    """Return the files that a project's page, or a page of links, lists. Raise ValueError for any other page.

    A sign-in page lists no files either, and must not pass for an index that lacks the package.
    """
    from pypi_simple import ProjectPage, UnsupportedRepoVersionError

    try:
        files = ProjectPage.from_response(response, name).packages
    except UnsupportedRepoVersionError as error:
        raise ValueError(f"it has API version {error.declared_version}, which needs a newer envpin") from None
    except ValueError:
        files = None
    if files is not None and "json" in response.headers.get("Content-Type", ""):
        return files
    if files is not None and (any(re.search(_FILE, file.url) for file in files) or _is_empty_listing(response.text)):
        return files
    raise ValueError(NOT_A_PAGE)


def _is_empty_listing(html: str) -> bool:
    wordless = "<" in html and not re.sub(r"<[^<>]*>", "", html).strip()
    return bool(wordless or re.search(_EMPTY_LISTING, html)) and not re.search(_INTERACTIVE, html)

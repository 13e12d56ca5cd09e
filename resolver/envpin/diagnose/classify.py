"""Name the cause of a log from its signatures alone, as the nightly loop does for a failed cell."""

from __future__ import annotations

from typing import NamedTuple

from envpin.diagnose.decide import StackFacts, decide, find_matches
from envpin.diagnose.scan import scan
from envpin.diagnose.signatures import OUTSIDE_FAULTS, load_signatures
from envpin.matrix.store import Matrix


class NamedCause(NamedTuple):
    cause: str
    line: str
    """The line that decided, without credentials."""
    signature: str
    message: str
    fix: str

    @property
    def outside(self) -> bool:
        """Whether the network, the disk or the container daemon failed, which is no evidence against a set."""
        return self.cause in OUTSIDE_FAULTS


def name_cause(text: str, matrix: Matrix) -> NamedCause | None:
    """The cause of the first real error in `text`, or `None` if no signature settles it."""
    signatures = load_signatures(matrix)
    found = scan([text], signatures)
    decision = decide(find_matches(found, signatures, StackFacts()), StackFacts(), found.unrecognised)
    if not decision.cause or not decision.match:
        return None
    signature = decision.match.signature
    return NamedCause(decision.cause, decision.match.occurrence.line, signature.id, signature.message, signature.fix)

"""One rule for all that is shared: the disk, purgatory, the repacker and a guests' allowance.

The last part of each is a reserve, and how deep somebody may dig into it depends on their claim.
An attacker can make any number of keys, so claims go by seniority, which cannot be made up.
"""

from msgspec import Struct

MOST_OF_THE_DISK = 1 << 30
"""The disk's reserve is never larger."""
LEAST_OF_THE_DISK = 32 << 20
"""A smaller one could not take an ordinary push. Only a tiny disk has less: a quarter of itself."""


def reserve_of(capacity: float) -> float:
    return capacity / 16


class Claim(Struct, frozen=True):
    seniors: float = 0
    """How many owners came earlier. All who have been here for a day count as one at most."""
    taken: float = 0
    """In the last day, in the unit of the resource."""
    base: float = 0
    """For those who own nothing here: the part of the reserve that they must leave."""

    def must_leave(self, reserve: float) -> float:
        """How much must be free after this claimant has been served."""
        if self.base:
            return reserve * self.base
        juniority = self.seniors / (self.seniors + 1)
        appetite = min(self.taken, reserve)
        return (reserve * juniority + appetite) * 3 / 8


GUEST = Claim(base=1)
NEWCOMER = Claim(base=7 / 8)
"""A key that is setting up its first repository. Owners never have to leave more than 6/8."""
OPERATOR = Claim()

"""The pair rules for a user and an item. A user has no columns and no links, so the items that it had stand for it."""

from dataclasses import dataclass, replace

import numpy as np

from hybridsim_spark.core.arrays import Flags, Ints, owners, pair_keys, renumbered, scramble
from hybridsim_spark.graph.edges import Edges
from hybridsim_spark.graph.interactions import Interactions
from hybridsim_spark.kernels.bags import SparseRows
from hybridsim_spark.kernels.topk import Roles
from hybridsim_spark.kernels.walks import product
from hybridsim_spark.pipeline import Job
from hybridsim_spark.scoring.roles import pair_rules
from hybridsim_spark.scoring.rules import Rules


@dataclass(frozen=True)
class UserRules:
    """Under `same`, an item has the values of one of the user's items. Under `different` it has those of none, and
    under `exclude_linked` it is linked to none.
    """

    had: Edges
    users: Rules  # by their place among the users
    items: Rules

    @classmethod
    def of(cls, job: Job, interactions: Interactions) -> "UserRules":
        plain = replace(job.settings, same=(), different=(), exclude_linked=False)
        users = replace(job.corpus, vertices=replace(interactions.sides.src, first=0), settings=plain)
        sources, targets = job.inputs.sources, job.inputs.targets
        items = replace(job.corpus, vertices=replace(job.corpus.vertices, noun="item"))
        return cls(interactions.edges, pair_rules(users, sources, None, None), pair_rules(items, None, targets, None))

    def roles(self, numbers: Ints, *, with_links: bool = True) -> Roles:
        return self.users.roles(numbers - self.items.size)

    def allow(self, src: Ints, dst: Ints) -> Flags:
        size = len(self.had.table)
        (users, rows), (items, columns) = renumbered(src, size), renumbered(dst, size)
        had = self.had.links(users)
        (own, places), owner = renumbered(had.indices, size), owners(had.indptr)
        theirs, wanted = (self.items.roles(numbers, with_links=False) for numbers in (own, items))

        def among_theirs(their_codes: Ints, codes: Ints, counted: Flags) -> Flags:
            kept = counted[places]
            return np.isin(_tagged(codes[columns], rows), _tagged(their_codes[places[kept]], owner[kept]))

        allowed = wanted.is_target[columns] & ~np.isin(pair_keys(rows, dst), pair_keys(owner, had.indices))
        if self.items.table:
            allowed &= among_theirs(theirs.group, wanted.group, theirs.is_source) | (wanted.group == 0)[columns]
            for their_marks, marks in zip(theirs.marks.T, wanted.marks.T, strict=True):
                allowed &= ~among_theirs(their_marks, marks, their_marks != 0)
        if self.items.linked:
            links = self.items.linked.links(own)
            steps = (
                SparseRows.build(had.indptr, places, np.ones(len(places))),
                SparseRows.build(links.indptr, links.indices),
            )
            near = product(*steps, size)
            allowed &= ~np.isin(pair_keys(rows, dst), pair_keys(owners(near.bounds), near.columns))
        return allowed


def _tagged(codes: Ints, rows: Ints) -> Ints:
    return scramble(rows).view(np.int64) ^ codes

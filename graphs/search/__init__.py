"""Exact shortest paths under weights that change a little at a time."""

from graphs.search.path_search import UNVERSIONED, EdgeMask, MonotoneSearch, PathSearch
from graphs.search.pruned import PrunedSearch
from graphs.search.route import TIE_TOLERANCE, Route, Walk, is_tied
from graphs.search.single_pair import SinglePairSearch

__all__ = [
    "TIE_TOLERANCE",
    "UNVERSIONED",
    "EdgeMask",
    "MonotoneSearch",
    "PathSearch",
    "PrunedSearch",
    "Route",
    "SinglePairSearch",
    "Walk",
    "is_tied",
]

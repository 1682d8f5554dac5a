"""Each measure's formula, stated plainly. Nothing here uses the package or its libraries."""

import math

import numpy as np


def counts(documents):
    """A row of token frequencies for each list of tokens."""
    documents = [document or () for document in documents]
    columns = {term: column for column, term in enumerate(sorted({term for terms in documents for term in terms}))}
    found = np.zeros((len(documents), len(columns)))
    for row, terms in enumerate(documents):
        np.add.at(found[row], [columns[term] for term in terms], 1)
    return found


def weighted(frequencies, tf="raw", idf="none"):
    present, size = frequencies != 0, len(frequencies)
    safe, holders = np.where(present, frequencies, 1), np.maximum(present.sum(axis=0), 1)
    terms = {"raw": lambda f: f, "log": lambda f: 1 + np.log(f), "sqrt": np.sqrt, "binary": np.ones_like}[tf](safe)
    bm25 = np.maximum(0, np.log((size - holders + 0.5) / (holders + 0.5)))
    return present * terms * {"none": 1, "log": np.log(size / holders), "bm25": bm25}[idf]


def tanimoto(x, y):
    return x @ y / (x @ x + y @ y - x @ y) if x.any() and y.any() else 0.0


def minkowski(p):
    return lambda x, y: np.abs(x - y).max() if p == math.inf else (np.abs(x - y) ** p).sum() ** (1 / p)


def topics(rows, dimensions):
    reduced = rows @ np.linalg.svd(rows)[2][:dimensions].T
    return np.where(np.abs(reduced) > 1e-12, reduced, 0)


def matches(records, worth, normalize=False):
    """The sum of worth(share) over the columns with equal values."""
    total, largest = 0, 0
    for column in zip(*records, strict=True):
        known = [value for value in column if value is not None]
        worths = {value: worth(known.count(value) / len(known)) for value in known}
        total += np.array([[worths[a] if a is not None and a == b else 0 for b in column] for a in column], float)
        largest += max(worths.values())
    return total / largest if normalize else total


def nearness(records):
    numbers = np.array(records, float)
    squares = ((numbers[:, None] - numbers) / np.nanstd(numbers, axis=0)) ** 2
    shared = (~np.isnan(squares)).sum(axis=2)
    return np.where(shared, 1 / (1 + np.sqrt(np.nansum(squares, axis=2) / np.maximum(shared, 1))), 0)


def dtw(a, b, window=math.inf):
    """The window is widened by the difference of the lengths, so that the ends can meet."""
    cost = np.full((len(a) + 1, len(b) + 1), math.inf)
    cost[0, 0] = 0
    for i, j in np.ndindex(len(a), len(b)):
        if -window - max(0, len(a) - len(b)) <= j - i <= window + max(0, len(b) - len(a)):
            cost[i + 1, j + 1] = (a[i] - b[j]) ** 2 + min(cost[i, j], cost[i, j + 1], cost[i + 1, j])
    return math.sqrt(cost[-1, -1])


def levenshtein(a, b):
    row = list(range(len(b) + 1))
    for i, x in enumerate(a):
        above, row = row, [i + 1]
        for j, y in enumerate(b):
            row.append(min(above[j] + (x != y), above[j + 1] + 1, row[j] + 1))
    return row[-1]


def lcs(a, b):
    row = [0] * (len(b) + 1)
    for x in a:
        above, row = row, [0]
        for j, y in enumerate(b):
            row.append(above[j] + 1 if x == y else max(above[j + 1], row[j]))
    return row[-1] / max(len(a), len(b), 1)


def alignment(table, gap_open, gap_extend):
    """Gotoh's algorithm. `table` maps two letters to their score."""

    def raw(a, b):
        best, across, down = np.full((3, len(a) + 1, len(b) + 1), -math.inf)
        best[0, 0] = 0
        for i, j in list(np.ndindex(best.shape))[1:]:
            across[i, j] = max(best[i, j - 1] - gap_open, across[i, j - 1] - gap_extend) if j else -math.inf
            down[i, j] = max(best[i - 1, j] - gap_open, down[i - 1, j] - gap_extend) if i else -math.inf
            matched = best[i - 1, j - 1] + table[a[i - 1] + b[j - 1]] if i and j else -math.inf
            best[i, j] = max(matched, across[i, j], down[i, j])
        return best[-1, -1]

    return lambda a, b: raw(a, b) / math.sqrt(raw(a, a) * raw(b, b)) if a and b else 0.0


def shortest_paths(lengths):
    """Floyd–Warshall, on a symmetric matrix with infinity where there is no edge."""
    paths = np.where(np.eye(len(lengths)), 0, lengths)
    for middle in range(len(paths)):
        paths = np.minimum(paths, paths[:, [middle]] + paths[middle])
    return np.where(np.isfinite(paths), paths, np.triu(lengths, 1)[np.isfinite(lengths)].sum() + 1)


def pagerank(linked, restart):
    steps = linked + np.diag(~linked.any(axis=1))
    visits = restart * np.linalg.inv(np.eye(len(steps)) - (1 - restart) * steps / steps.sum(axis=1, keepdims=True))
    return (visits + visits.T) / 2

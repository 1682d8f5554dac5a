"""A seeded graph with communities, Zipf tokens and power-law degrees."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hybridsim_spark.core.arrays import Floats, Ints

COMMUNITY = 200
TOKENS = 40
VOCABULARY = 50_000
MEAN_DEGREE = 10
INSIDE = 0.8  # the share of edges that stay in their community
USER_ROWS, ITEM_ROWS = 50, 150  # in a log, on average
DIMENSIONS, LATENT, TOPICS = 384, 48, 50


def generate(size: int, seed: int = 0, *, dense: bool = False) -> tuple[pa.Table, pa.Table]:
    """Return vertices (`id`, `label`, and `words` or a dense `vector`) and edges (`src`, `dst`)."""
    random = np.random.default_rng(seed)
    community = np.sort(random.integers(max(1, size // COMMUNITY), size=size))
    ids = random.permutation(size)  # so that neighbouring ids say nothing about communities
    src, dst = _edges(community, random)
    content = _vectors(community, random) if dense else _words(community, random)
    flat = pa.ListArray.from_arrays(np.arange(size + 1) * content.shape[1], content.ravel())
    vertices = pa.table({"id": ids, "label": community, "vector" if dense else "words": flat})
    return vertices, pa.table({"src": ids[src], "dst": ids[dst]})


def generate_log(rows: int, seed: int = 0) -> tuple[pa.Table, pa.Table, pa.Table]:
    """Return items, their edges, and about so many rows of `user`, `item` and `time`.

    A user draws most items from two communities. The user 0 has up to 100,000 items, and all users have the item 0.
    """
    random, users = np.random.default_rng(seed), rows // USER_ROWS
    items, edges = generate(rows // ITEM_ROWS, seed)
    community, ids = items["label"].to_numpy(), items["id"].to_numpy()
    bounds, activity = np.searchsorted(community, np.arange(community[-1] + 2)), random.lognormal(size=users)
    user = random.choice(users, rows, p=activity / activity.sum())
    home = random.integers(community[-1] + 1, size=(users, 2))[user, random.integers(2, size=rows)]
    home = np.where(random.random(rows) < INSIDE, home, random.integers(community[-1] + 1, size=rows))
    item = ids[bounds[home] + (np.diff(bounds)[home] * 0.9 * random.random(rows) ** 3).astype(int)]  # a tenth are new
    most = np.unique(item)[:100_000]
    user, item = np.concatenate([user, 0 * most, np.arange(users)]), np.concatenate([item, most, np.zeros(users, int)])
    return items, edges, pa.table({"user": user, "item": item, "time": random.random(len(user))})


def write(folder: Path, vertices: pa.Table, edges: pa.Table) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    pq.write_table(vertices, folder / "vertices.parquet", row_group_size=50_000)
    pq.write_table(edges, folder / "edges.parquet")
    return folder


def _words(community: Ints, random: np.random.Generator) -> Ints:
    """Draw distinct Zipf tokens: half by the common ranking, half by the community's own."""
    shift = random.integers(VOCABULARY, size=community.max() + 1)
    pieces = np.array_split(community, -(-len(community) // 250_000))  # which bounds the memory
    return np.vstack([_drawn(piece, shift, random) for piece in pieces])


def _drawn(community: Ints, shift: Ints, random: np.random.Generator) -> Ints:
    odds = 1 / np.arange(1, VOCABULARY + 1)
    words = np.zeros((len(community), TOKENS), np.int32)
    rows, redraw = np.arange(len(words)), np.ones(words.shape, bool)
    while len(rows):
        drawn, owners = words[rows], community[rows[np.nonzero(redraw)[0]]]
        ranks = random.choice(VOCABULARY, len(owners), p=odds / odds.sum())
        drawn[redraw] = (ranks + shift[owners] * (random.random(len(owners)) < 0.5)) % VOCABULARY
        words[rows] = drawn = np.sort(drawn, axis=1)
        repeats = np.diff(drawn, prepend=-1) == 0
        rows, redraw = rows[repeats.any(axis=1)], repeats[repeats.any(axis=1)]
    return words


def _vectors(community: Ints, random: np.random.Generator) -> Floats:
    """Like embeddings: overlapping communities within a few topics, in far fewer true dimensions than columns."""

    def normal(*shape: int) -> Floats:
        return random.standard_normal(shape, np.float32)

    count = community.max() + 1
    centres = 0.7 * normal(TOPICS, LATENT)[random.integers(TOPICS, size=count)] + 0.7 * normal(count, LATENT)
    axes = normal(LATENT, DIMENSIONS) * (np.arange(1, LATENT + 1, dtype=np.float32) ** -0.3)[:, None]
    vectors = (centres[community] + 0.9 * normal(len(community), LATENT)) @ axes
    vectors += 1.5 * normal(len(community), DIMENSIONS)
    return vectors


def _edges(community: Ints, random: np.random.Generator) -> tuple[Ints, Ints]:
    """Draw both ends in proportion to a Pareto weight, which gives degrees the exponent 2.5."""
    reach = np.concatenate([[0], np.cumsum(1 + random.pareto(1.5, len(community)))])
    count = len(community) * MEAN_DEGREE // 2

    def draw(low: Floats | float, high: Floats | float) -> Ints:
        points = random.uniform(low, high, 2 * count)
        order, ends = (
            np.argsort((points * (2**15 / reach[-1])).astype(np.uint16), kind="stable"),
            np.empty(2 * count, int),
        )
        ends[order] = np.searchsorted(reach, points[order], "right") - 1  # nearly in order, to stay in cache
        return ends

    src = draw(0, reach[-1])
    bounds = reach[np.searchsorted(community, np.arange(community[-1] + 2))]
    home = community[src]
    dst = np.where(random.random(2 * count) < INSIDE, draw(bounds[home], bounds[home + 1]), draw(0, reach[-1]))
    _, firsts = np.unique(np.minimum(src, dst) << 32 | np.maximum(src, dst), return_index=True)
    kept = np.sort(firsts[src[firsts] != dst[firsts]])[:count]
    return src[kept], dst[kept]

"""Which settings each command takes. Its flags and its Python function's keywords both follow from this."""

from collections.abc import Mapping, Sequence

from hybridsim_spark.core.errors import suggest

_TASKS = ("encoding", "seed", "task_memory", "work_dir", "engine")
_GRAPH = (
    *("vertices", "edges", "id", "src", "dst", "content", "measure", "options", "content_weight"),
    *("edge_weight", "edge_where", "direction", "allow_dangling", *_TASKS, "master", "spark", "verbose"),
)
_USERS = ("interactions", "user", "item", "interaction_weight")
_RULES = ("exclude_linked", "same", "different")
_SEARCH = ("method", "target_recall", "min_recall", "bands", "rows", "max_rounds")
_LISTS = ("top_k", "threshold", "sources", "targets", *_RULES, "max_rows", *_SEARCH)
_OUTPUT = ("output", "overwrite")
_INDEX = ("index", "previous")
_RUN = (*_GRAPH, *_USERS, *_LISTS, *_OUTPUT, "tables", "all_pairs", "pairs", "show", *_INDEX)
_MINING = (*_GRAPH, *_USERS, *_LISTS, *_OUTPUT, "tables", "all_pairs")
_CLUSTERS = ("clusters", "algorithm", "resolution", "label", "show")

# A TOML file may hold any setting, so that one file serves every command.
SETTINGS: dict[str, tuple[str, ...]] = {
    "run": _RUN,
    "estimate": _RUN,  # it is asked about a run, in that run's words
    "explain": (*_GRAPH, *_USERS, "pair", "show"),
    "recommend": (*_GRAPH, *_USERS, "time", *_LISTS, *_OUTPUT, "pairs", "show"),
    "match": (
        *(name for name in _GRAPH if name != "content_weight"),
        *("other_vertices", "other_edges", "other_id", "other_content", "known", "truth", "threshold"),
        *("sources", "targets", "same", "different", "show", *_SEARCH, *_OUTPUT),
    ),
    "cluster": (*_MINING, *_CLUSTERS, "hops", "similarities", "jars"),
    "classify": (*_MINING, "label", "sample"),
    "evaluate": (*_GRAPH, *_USERS, *_RULES, *_OUTPUT, "tables", "top_k", "show", "label", "objective", "sample"),
}

# A function returns its result, and leaves the session to its caller.
_FLAGS_ONLY = (*_OUTPUT, *_INDEX, "master", "spark", "verbose", "jars", "similarities")
RENAMED = {"tables": "rank_by"}


def _keywords(command: str) -> tuple[str, ...]:
    return tuple(RENAMED.get(name, name) for name in SETTINGS[command] if name not in _FLAGS_ONLY)


KEYWORDS: dict[str, tuple[str, ...]] = {
    "hybrid_similarity": _keywords("run"),
    **{
        command: _keywords(command) for command in ("estimate", "explain", "recommend", "match", "classify", "evaluate")
    },
    "cluster": (*_keywords("cluster"), "summaries"),
    "cluster_table": ("table", "vertices", "id", "rank_by", "distance", "threshold", "summaries", *_CLUSTERS, *_TASKS),
}


def refusal(caller: str, name: str, taken: Mapping[str, Sequence[str]]) -> str:
    """Say that `caller` lacks `name`, and who has it or else what may have been meant."""
    owners = [other for other, names in taken.items() if name in names]
    remedy = f" It is a setting of {', '.join(owners)}. Drop it." if owners else suggest(name, taken[caller])
    return f'{caller} does not take "{name}".{remedy}'

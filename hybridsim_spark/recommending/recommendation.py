"""`recommend`: each vertex's missing links or, with interactions, each user's items."""

from dataclasses import replace

from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.settings import Settings
from hybridsim_spark.pipeline import Job, Result
from hybridsim_spark.recommending.links import missing_links
from hybridsim_spark.recommending.users import items_for_users

TOP_K = 10


def check(settings: Settings) -> None:
    if settings.all_pairs:
        raise InputError("recommend scores each vertex's likeliest pairs, or those in pairs. Drop all_pairs.")
    if settings.threshold is not None and not 0 <= settings.threshold <= 1:
        raise InputError(f"threshold is {settings.threshold}. To recommend it is the least score, from 0 to 1.")


def recommendations(job: Job) -> Result:
    """The report's figures are in the result's notes."""
    result = (items_for_users if job.corpus.interactions else missing_links)(job, job.settings.top_k or TOP_K)
    job.settings.require_rows_within_limit(result.lists.rows, "recommendations")
    return replace(result, notes={"rows": result.lists.rows} | result.notes)

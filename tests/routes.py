"""Making a table by a chosen route."""

from dataclasses import replace

from hybridsim_spark.search import planner
from tests.graphs import table_of


def routes_of(job, selection):
    """The names of all routes that can make a selection, where a * marks one that serves both ends of a pair."""
    graph = job.exact_for(selection.table).graph
    return [route.name + "*" * route.square for route in planner.routes(graph, selection)]


def by_route(job, selection, name, monkeypatch, *, cached=False):
    """Return the table's rows. Assert that this route made them, after any caching and before any second pass."""
    cheapest, fresh = planner.route, replace(job)  # which has cached no scores

    def forced(graph, rules, selection, certain=False):
        named = [route for route in planner.routes(graph, selection) if route.name + "*" * route.square == name]
        return named[0] if named and not certain else cheapest(graph, rules, selection, certain=certain)

    with monkeypatch.context() as patch:
        patch.setattr(planner, "route", forced)
        patch.setattr("hybridsim_spark.search.exact.caching_seconds", lambda *_: 0 if cached else float("inf"))
        result = fresh.table(selection.table, job.rules, selection)
    assert result.notes["routes"][: 1 + cached] == ["cache"] * cached + [name.rstrip("*")]
    return table_of(job, result)

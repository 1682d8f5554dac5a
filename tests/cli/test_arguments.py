"""Flags and TOML."""

import sys

import pytest

from hybridsim_spark import InputError
from hybridsim_spark.cli.arguments import parse
from hybridsim_spark.io.secrets import Secrets
from hybridsim_spark.measures import MEASURES
from tests.command import DEMO, ROOT, hybridsim, process


def settings_of(*arguments):
    return parse(["run", *map(str, arguments)], Secrets())[1]


def test_flags_win_and_paths_start_at_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("DAY", "31")
    (tmp_path / "job.toml").write_text(
        'vertices = "in/${DAY}.csv"\nedges = "s3a://lake/e"\nall_pairs = true\nseed = 4\n'
        '[options]\ntf = "log"\nidf = "log"\n[spark]\nspark.ui.enabled = true\n',
        encoding="utf-8-sig",
    )

    settings = settings_of(tmp_path / "job.toml", "--top-k", 3, "--option", "idf=bm25", "--output", "out")

    assert (settings.vertices, settings.edges, settings.output) == (f"{tmp_path}/in/31.csv", "s3a://lake/e", "out")
    assert (settings.top_k, settings.all_pairs, settings.seed) == (3, False, 4)
    assert (settings.options, settings.spark) == ({"tf": "log", "idf": "bm25"}, {"spark.ui.enabled": "true"})


@pytest.mark.parametrize(
    ("toml", "flags", "message"),
    [
        ("", ["--content", "text", "tags"], "--content text,tags"),
        ("topk = 3", [], 'Did you mean "top_k"'),
        ('output = "${NO_SUCH_VARIABLE}"', [], "NO_SUCH_VARIABLE"),
        ("top_k = ", [], "cannot be read as TOML"),
        ("top_k = 2.5", [], "a whole number"),
        ("", ["--topk", "3"], 'Did you mean "--top-k"'),
        ("", ["--top-k", "0"], "at least 1"),
        ("", ["--threshold", "nan"], "a finite number"),
        ("", ["--content-weight", "1.5"], "between 0 and 1"),
        ("", ["--all-pairs", "--top-k", "3"], "cannot go with"),
        ("", ["--pairs", "p.csv", "--exclude-linked"], "cannot go with exclude_linked"),
        ("", ["--tables", "combined,neighbour"], 'Did you mean "neighbor"'),
        ("", ["--encoding", "klingon"], "no text encoding"),
        ("", ["--vertices", "v", "--edges", "e"], "needs --output"),
    ],
)
def test_bad_settings_exit_with_2_and_one_line(tmp_path, capsys, toml, flags, message):
    (tmp_path / "job.toml").write_text(toml)

    assert hybridsim("run", tmp_path / "job.toml", *flags) == 2

    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize(
    "flags",
    [
        ["--output", "s3a://user:hunter2@lake/out"],
        ["--output", "s3a://user:hun/ter2@lake/out"],
        ["--seed", "https://lake/x?sig=hunter2"],
        ["--conf", "spark.hadoop.fs.s3a.secret.key=hunter2", "--seed", "hunter2"],
        ["--conf", "spark.hadoop.fs.s3a.secret.key", "hunter2"],
    ],
)
def test_an_error_shows_no_secret(capsys, flags):
    assert hybridsim("run", DEMO, *flags) == 2
    assert "ter2" not in capsys.readouterr().err


def test_a_second_column_is_not_taken_for_the_toml_file():
    with pytest.raises(InputError, match="--show a,b"):
        settings_of("--show", "a,", "b")


@pytest.mark.parametrize(
    "text",
    ["date_key=2027-01-01/out", "Author=Smith", "lake/token=bert/out", "https://a.org/watch?v=1234", "monkey=patch"],
)
def test_users_data_is_shown_as_typed(text):
    secrets = Secrets()
    flags = ["--option", "tokenizer=bert", "--conf", "spark.hadoop.fs.azure.account.auth.type=Smith"]
    parse(["run", "--output", text, *flags], secrets)

    assert secrets.scrub(text) == secrets.scrub_all([text])[0] == text


@pytest.mark.parametrize(
    "setting",
    [
        "--conf=spark.hadoop.fs.azure.account.key.lake.dfs.core.windows.net=hunter2",
        "--conf=spark.executorEnv.HF_TOKEN=hunter2",
        "--conf=spark.driver.extraJavaOptions=-Ddb.password=hunter2",
        "--conf=spark.odd=jdbc:x;user=a;password=hunter2",
        "--option=api_key=hunter2",
    ],
)
def test_a_settings_secret_is_hidden_even_in_results(setting):
    secrets = Secrets()
    parse(["run", setting], secrets)

    assert secrets.hide("a hunter2") == "a ***"


def test_a_library_that_logs_to_the_root_logger_opens_no_way_round_the_scrubbing():
    program = """
import logging
from hybridsim_spark.cli.console import Console
with Console():
    logging.error("from Py4J")
    logging.getLogger("hybridsim_spark").error("password=hunter2")
"""

    assert process(sys.executable, "-c", program).split(maxsplit=2)[2] == "ERROR password=***\n"


@pytest.mark.parametrize("file", sorted((ROOT / "conf").glob("*.toml")), ids=lambda file: file.name)
def test_the_bundled_settings_are_valid(file, monkeypatch):
    for name in ("HYBRIDSIM_DATA", "LAKE", "DAY"):
        monkeypatch.setenv(name, "x")

    assert settings_of(file).measure in {*MEASURES, "auto"}


def test_all_measures_are_listed(capsys):
    assert hybridsim("measures") == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines() if line.endswith(")")] == list(MEASURES)

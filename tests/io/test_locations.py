"""Telling a URL's password from its port and path. Nothing is opened."""

import pytest

from hybridsim_spark import InputError
from hybridsim_spark.app.config import CommandSettings
from hybridsim_spark.io.secrets import Secrets


@pytest.mark.parametrize(
    "url",
    [
        "hdfs://nn:8020/user/alice@corp.com/v",
        "hdfs://[::1]:8020/user/alice@corp.com/v",
        "webhdfs://alice@nn:9870/at=10:30/a@b",
        "abfss://box@lake.example/alice@corp.com/v",
        "s3a://lake/10:30/alice@corp.com",
    ],
)
def test_an_at_sign_in_a_path_is_no_password(url):
    secrets = Secrets()
    secrets.learn({"vertices": url})

    assert CommandSettings(vertices=url).vertices == secrets.scrub(url) == url


@pytest.mark.parametrize(
    ("url", "password"),
    [
        ("ftp://alice:{}@host:21/a/v", "hunter2"),
        ("ftp://alice:{}@host/v", "8020"),
        ("ftp://alice:{}@host/v", "12hun/ter2"),
        ("sftp://alice@corp.com:{}@host/v", "hunter2"),
        ("s3a://KEY:{}@lake/v", "7/hunter2"),
    ],
)
def test_a_password_is_refused_and_never_shown(url, password):
    with pytest.raises(InputError, match="holds a password") as refusal:
        CommandSettings(vertices=url.format(password))

    assert password not in str(refusal.value)
    assert Secrets().scrub(f"Cannot open {url.format(password)}") == f"Cannot open {url.format('***')}"

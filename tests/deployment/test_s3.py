import json
import re
import sys

import pandas as pd
import pytest

from tests.command import HYBRIDSIM, process, table
from tests.deployment.conftest import free_port, jars, started, wait_until
from tests.deployment.test_standalone import SPARK

KEY, SECRET = "dummy-access-key", "dummy-secret-key"
# The AWS SDK that each hadoop-aws was built with.
SDK = {
    "3.3.4": ["com.amazonaws:aws-java-sdk-bundle:1.12.262"],
    "3.5.0": [
        "software.amazon.awssdk:bundle:2.35.4",
        "software.amazon.s3.analyticsaccelerator:analyticsaccelerator-s3:1.3.1",
    ],
}


@pytest.fixture
def store(tmp_path):
    """Return a client, and the flags that lead Spark to the same server and to no other."""
    import boto3

    port, log = free_port(), tmp_path / "log"
    (hadoop,) = (re.search(r"\d[\d.]+\d", path.name)[0] for path in SPARK.glob("jars/hadoop-client-api-*"))
    s3a = {
        "endpoint": f"http://127.0.0.1:{port}",
        "endpoint.region": "us-east-1",
        "path.style.access": "true",
        "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
        "access.key": KEY,
        "secret.key": SECRET,
    }
    flags = [f"--conf=spark.hadoop.fs.s3a.{name}={value}" for name, value in s3a.items()]
    paths = jars(f"org.apache.hadoop:hadoop-aws:{hadoop}", *SDK[hadoop]).replace(",", ":")
    with started([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port], log):
        wait_until(lambda: "Running on" in log.read_text())
        keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
        client = boto3.client("s3", "us-east-1", endpoint_url=s3a["endpoint"], **keys)
        client.create_bucket(Bucket="lake")
        yield client, [*flags, f"--conf=spark.driver.extraClassPath={paths}"]


def test_input_output_and_a_retry_after_a_kill(store, graph, flags, local_rows, tmp_path):
    client, settings = store
    client.upload_file(str(graph / "vertices.parquet"), "lake", "in/vertices.parquet")
    client.put_object(Bucket="lake", Key="in/e.csv", Body=pd.read_parquet(graph / "edges.parquet").to_csv(index=False))
    paths = [
        "--vertices",
        "s3a://lake/in/vertices.parquet",
        "--edges",
        "s3a://lake/in/e.csv",
        "--output",
        "s3a://lake/out",
    ]
    command = [*HYBRIDSIM, "run", *flags, *paths, *settings]
    with started(command, tmp_path / "killed", AWS_EC2_METADATA_DISABLED="true"):
        wait_until(lambda: "vertices ..." in (tmp_path / "killed").read_text())

    printed = process(*command, "--verbose", AWS_EC2_METADATA_DISABLED="true")

    for entry in client.list_objects_v2(Bucket="lake", Prefix="out/")["Contents"]:
        if not entry["Key"].endswith("/"):
            (tmp_path / entry["Key"]).parent.mkdir(parents=True, exist_ok=True)
            client.download_file("lake", entry["Key"], str(tmp_path / entry["Key"]))
    text = (tmp_path / "out/report.json").read_text()
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"combined", "report.json"}
    pd.testing.assert_frame_equal(table(tmp_path / "out"), local_rows, check_exact=True)
    assert json.loads(text)["tables"]["combined"]["rows"] == len(local_rows)
    assert SECRET not in printed + text
    assert KEY not in printed + text

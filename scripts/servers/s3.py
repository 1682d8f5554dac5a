"""An S3 server on loopback: moto, with a log of the bytes that it sends, and faults on request."""

import json
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scripts.servers.processes import ROOT, free_port, hadoop_version, jars, started, wait_until

BUCKET, KEY, SECRET = "lake", "dummy-access-key", "dummy-secret-key"
# The AWS SDK that each hadoop-aws was built with.
SDK = {
    "3.3.4": ["com.amazonaws:aws-java-sdk-bundle:1.12.262"],
    "3.5.0": [
        "software.amazon.awssdk:bundle:2.35.4",
        "software.amazon.s3.analyticsaccelerator:analyticsaccelerator-s3:1.3.1",
    ],
}
OFFLINE = {"AWS_EC2_METADATA_DISABLED": "true"}  # so that no client looks for other credentials on the network


@dataclass
class S3:
    endpoint: str
    folder: Path
    client: Any

    @property
    def settings(self) -> dict[str, str]:
        """Hadoop's, which lead to this server and to no other."""
        s3a = {
            "endpoint": self.endpoint,
            "endpoint.region": "us-east-1",
            "path.style.access": "true",
            "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
            "access.key": KEY,
            "secret.key": SECRET,
        }
        return {f"fs.s3a.{name}": value for name, value in s3a.items()}

    @property
    def class_paths(self) -> dict[str, str]:
        version = hadoop_version()
        path = ":".join(jars(f"org.apache.hadoop:hadoop-aws:{version}", *SDK[version]))
        return {f"spark.{process}.extraClassPath": path for process in ("driver", "executor")}

    @property
    def flags(self) -> list[str]:
        settings = {f"spark.hadoop.{name}": value for name, value in self.settings.items()} | self.class_paths
        return [f"--conf={name}={value}" for name, value in settings.items()]

    def sent(self) -> Counter[str]:
        """The bytes that have been read of each object."""
        found = Counter[str]()
        for path, size in map(json.loads, (self.folder / "sent").read_text().splitlines()):
            found[path] += size
        return found

    @contextmanager
    def refusing(self, requests: str, code: str) -> Iterator[None]:
        """`requests` is a pattern for the method, the path with any query, and the client's name."""
        (self.folder / "fault").write_text(json.dumps([requests, code]))
        try:
            yield
        finally:
            (self.folder / "fault").unlink()

    def keys(self, prefix: str) -> list[str]:
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=prefix)
        return [entry["Key"] for page in pages for entry in page.get("Contents", ()) if not entry["Key"].endswith("/")]

    def download(self, prefix: str, folder: Path) -> Path:
        for key in self.keys(f"{prefix}/"):
            (folder / key).parent.mkdir(parents=True, exist_ok=True)
            self.client.download_file(BUCKET, key, str(folder / key))
        return folder / prefix


@contextmanager
def s3(folder: Path) -> Iterator[S3]:
    import boto3

    port, log = free_port(), folder / "log"
    with started([sys.executable, "-m", __name__, port, folder], log, PYTHONPATH=str(ROOT)):
        wait_until(lambda: "Running on" in log.read_text())
        endpoint, keys = f"http://127.0.0.1:{port}", {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
        client = boto3.client("s3", "us-east-1", endpoint_url=endpoint, **keys)
        client.create_bucket(Bucket=BUCKET)
        yield S3(endpoint, folder, client)


def _serve(port: int, folder: Path) -> None:
    from moto.server import create_backend_app
    from werkzeug.serving import WSGIRequestHandler, run_simple

    moto, sent = create_backend_app("s3"), (folder / "sent").open("a", buffering=1)

    def answer(request: dict[str, Any], respond: Callable[..., Any]) -> Iterable[bytes]:
        method, path = request["REQUEST_METHOD"], request["PATH_INFO"]
        if (folder / "fault").exists():
            pattern, code = json.loads((folder / "fault").read_text())
            if re.search(pattern, f"{method} {path}?{request['QUERY_STRING']} {request.get('HTTP_USER_AGENT')}"):
                respond("403 Forbidden", [("Content-Type", "application/xml")])
                return [f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()]
        body = b"".join(moto(request, respond))
        if method == "GET":
            sent.write(json.dumps([path, len(body)]) + "\n")
        return [body]

    class Handler(WSGIRequestHandler):
        def handle_expect_100(self) -> bool:
            return True  # Werkzeug answers it too, and Hadoop's client takes a second answer for the last

    run_simple("127.0.0.1", port, answer, threaded=True, request_handler=Handler)


if __name__ == "__main__":
    _serve(int(sys.argv[1]), Path(sys.argv[2]))

"""HDFS and YARN on loopback, with one node."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from xml.sax.saxutils import escape

import psutil

from scripts.servers.processes import SPARK, free_port, hadoop_version, jars, kill, started, wait_until

USER = "alice"  # who is no superuser, and owns only her home
LIBRARIES = (
    "org.junit.jupiter:junit-jupiter-api:5.13.3",
    "org.junit.platform:junit-platform-commons:1.13.3",
    "org.opentest4j:opentest4j:1.3.0",
    "org.mockito:mockito-core:4.11.0",
    *(f"org.bouncycastle:{name}-jdk18on:1.82" for name in ("bcprov", "bcpkix", "bcutil")),
)
ADDRESSES = {
    "resourcemanager": ("", ".scheduler", ".resource-tracker", ".admin", ".webapp"),
    "nodemanager": ("", ".localizer", ".webapp"),
}


class Hadoop(NamedTuple):
    url: str  # of HDFS
    variables: dict[str, str]  # that lead a client there, as USER
    local_dirs: Path  # the node manager's
    logs: Path  # the containers'


@contextmanager
def hadoop(folder: Path) -> Iterator[Hadoop]:
    port, log = free_port(), folder / "log"
    found = Hadoop(
        f"hdfs://127.0.0.1:{port}",
        {"HADOOP_CONF_DIR": str(folder / "conf"), "HADOOP_USER_NAME": USER},
        folder / "local",
        folder / "logs",
    )
    addresses = {
        f"{node}{role}.address": f"127.0.0.1:{free_port()}" for node, roles in ADDRESSES.items() for role in roles
    }
    yarn = addresses | {
        "nodemanager.hostname": "127.0.0.1",
        "nodemanager.local-dirs": found.local_dirs,
        "nodemanager.log-dirs": found.logs,
        "nodemanager.resource.memory-mb": 16384,
        "nodemanager.pmem-check-enabled": "false",
        "nodemanager.vmem-check-enabled": "false",
        "nodemanager.disk-health-checker.enable": "false",
        "scheduler.capacity.root.queues": "default",
        "scheduler.capacity.root.default.capacity": 100,
    }
    _write_site(folder / "conf/core-site.xml", {"fs.defaultFS": found.url, "hadoop.tmp.dir": folder / "tmp"})
    _write_site(folder / "conf/hdfs-site.xml", {"dfs.replication": 1})
    _write_site(folder / "conf/yarn-site.xml", {f"yarn.{name}": value for name, value in yarn.items()})

    own = jars(f"org.apache.hadoop:hadoop-client-minicluster:{hadoop_version()}", *LIBRARIES)
    path = os.pathsep.join([str(folder / "conf"), f"{SPARK}/jars/*", *own])
    source = Path(__file__).with_name("HadoopCluster.java")
    command = ["java", "--add-opens=java.base/java.lang=ALL-UNNAMED", "-cp", path, source, folder / "hdfs", port, USER]
    with started(command, log) as server:
        wait_until(lambda: "The cluster is up." in log.read_text() or server.poll() is not None)
        assert server.poll() is None, log.read_text()
        try:
            yield found
        finally:
            for file in found.local_dirs.glob("nmPrivate/*/*/*.pid"):  # a running container is no child of the server
                with suppress(psutil.NoSuchProcess, FileNotFoundError):
                    kill(psutil.Process(int(file.read_text())))


def _write_site(file: Path, settings: dict[str, object]) -> None:
    entries = (
        f"<property><name>{name}</name><value>{escape(str(value))}</value></property>"
        for name, value in settings.items()
    )
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"<configuration>{''.join(entries)}</configuration>")

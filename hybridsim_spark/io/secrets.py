"""Keeping credentials out of logs and reports, and users' data as it is."""

import re
from collections.abc import Mapping
from typing import Any

HIDDEN = "***"
_SECRET = (
    r"(?:secret|passw(?:or)?d|passphrase|pwd|token|credentials?|authorization|\bsas|\bsig|signature"
    r"|(?:api|access|account|private|secret|shared|encryption)[._-]?key(?:[._-]?id)?)"
)
_SECRET_NAME = re.compile(rf"{_SECRET}$", re.IGNORECASE)
# A connector's setting may go on with a host's name. One that ends so only says where the secret is, or its kind.
_SPARK_SECRET_NAME = re.compile(
    rf"spark\.(?!.*[._](?:provider|type|class|impl|enabled?|file|path|endpoint)$).*(?:{_SECRET}|[._]key\b)",
    re.IGNORECASE,
)
# A password may hold a slash, but digits up to a slash are a port, and any "@" is then in the path. S3 has no ports.
_PASSWORD_IN_URL = re.compile(r"(\bs3[an]?://[^/\s:]*:|://[^/\s:\[]*:(?!\d{1,5}/))(\S+)(?=@)", re.IGNORECASE)
# In a URL's query or a connection string. After a slash, it would be a partition's folder.
_PARAMETER = re.compile(
    rf"((?:[?&;](?:[\w.-]*{_SECRET}|key)|(?<![\w/])(?:-D[\w.-]*{_SECRET}|password))=)([^\s&;,\"']+)", re.IGNORECASE
)
_HARMLESS = re.compile(r"true|false|\d{1,6}(\.\d+)?[kmgt]?b?s?", re.IGNORECASE)
LEAST_SECRET = 4  # hiding every "1" would only garble the log


def has_password(url: str) -> bool:
    return bool(_PASSWORD_IN_URL.search(url))


def _is_secret(name: str) -> bool:
    return "/" not in name and bool(_SECRET_NAME.search(name) or _SPARK_SECRET_NAME.match(name))


class Secrets:
    """The credentials that the settings hold."""

    def __init__(self) -> None:
        self._known: set[str] = set()

    def learn(self, settings: Mapping[str, Any]) -> None:
        for name, value in settings.items():
            text = str(value)
            if _is_secret(name) and text.lower() not in ("true", "false"):
                self._known.add(text)
            for pattern in (_PASSWORD_IN_URL, _PARAMETER):
                self._known.update(found[2] for found in pattern.finditer(text))

    def hide(self, text: str) -> str:
        """For results, in which anything else is the user's data."""
        for secret in sorted(self._known, key=len, reverse=True):
            if len(secret) >= LEAST_SECRET:
                text = text.replace(secret, HIDDEN)
        return text

    def scrub(self, text: str) -> str:
        """For the log, where a library's error may show a credential that no setting holds."""
        return _PARAMETER.sub(rf"\1{HIDDEN}", _PASSWORD_IN_URL.sub(rf"\1{HIDDEN}", self.hide(text)))

    def scrub_all(self, value: Any) -> Any:
        """Hide the credentials in each text of plain data."""
        if isinstance(value, Mapping):
            return {name: self.scrub_all(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.scrub_all(item) for item in value]
        return self.hide(value) if isinstance(value, str) else value


def reportable(spark_settings: Mapping[str, str]) -> dict[str, str]:
    """Any Spark setting may hold a secret, so only switches and sizes are shown."""
    return {
        name: value if _HARMLESS.fullmatch(value) and not _is_secret(name) else HIDDEN
        for name, value in spark_settings.items()
    }

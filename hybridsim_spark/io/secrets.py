"""Keeping credentials out of logs and reports."""

import re
from collections.abc import Mapping
from typing import Any

HIDDEN = "***"
_NAME = r"[\w.-]*(?:secret|passw|pwd|token|credential|key|sas\b|sig\b|signature|auth)[\w.-]*"
_SENSITIVE = re.compile(_NAME, re.IGNORECASE)
_ASSIGNED = re.compile(rf"(?<![\w.-])({_NAME}=)([^\s&;,\"']+)", re.IGNORECASE)
_IN_URL = re.compile(r"(://[^/\s:@]*:)(\S+)(?=@)")
_QUERY = re.compile(r"(://[^\s?]*\?)([^\s\"']*=[^\s\"']*)")
_HARMLESS = re.compile(r"true|false|\d{1,6}(\.\d+)?[kmgt]?b?s?", re.IGNORECASE)
LEAST_SECRET = 4  # hiding every "1" would only garble the log


def has_password(url: str) -> bool:
    return bool(_IN_URL.search(url))


class Secrets:
    """Hides whatever looks like a credential, and the values of settings that are known to be ones."""

    def __init__(self) -> None:
        self._known: set[str] = set()

    def learn(self, settings: Mapping[str, Any]) -> None:
        for name, value in settings.items():
            text = str(value)
            if _SENSITIVE.search(name) and text.lower() not in ("true", "false"):
                self._known.add(text)
            self._known.update(found[2] for pattern in (_ASSIGNED, _IN_URL, _QUERY) for found in pattern.finditer(text))

    def scrub(self, text: str) -> str:
        for secret in sorted(self._known, key=len, reverse=True):
            if len(secret) >= LEAST_SECRET:
                text = text.replace(secret, HIDDEN)
        for pattern in (_IN_URL, _QUERY, _ASSIGNED):
            text = pattern.sub(rf"\1{HIDDEN}", text)
        return text

    def scrub_all(self, value: Any) -> Any:
        """Scrub each text in plain data."""
        if isinstance(value, Mapping):
            return {name: self.scrub_all(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.scrub_all(item) for item in value]
        return self.scrub(value) if isinstance(value, str) else value


def reportable(spark_settings: Mapping[str, str]) -> dict[str, str]:
    """Any Spark setting may hold a secret, so only switches and sizes are shown."""
    return {
        name: value if _HARMLESS.fullmatch(value) and not _SENSITIVE.search(name) else HIDDEN
        for name, value in spark_settings.items()
    }

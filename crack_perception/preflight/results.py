"""The result of one check."""

from dataclasses import dataclass
from enum import Enum


class Status(Enum):
    """Only FAIL makes a vehicle unfit to fly."""

    OK = "ok"
    SKIP = "skip"
    WARN = "warn"
    FAIL = "FAIL"


@dataclass(frozen=True)
class CheckResult:
    status: Status
    subject: str
    detail: str
    remedy: str = ""

    def __str__(self) -> str:
        summary = f"{self.status.value:<5} {self.subject}: {self.detail}"
        return f"{summary}\n      To fix: {self.remedy}" if self.remedy else summary

"""What a check has to say."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Finding:
    """A finding is something that is probably wrong with an environment or a run.

    Attributes:
        code: Its kind, such as `no_reward`, under which the troubleshooting page explains it.
        message: The evidence and the remedy.
    """

    code: str
    message: str

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


@dataclass(frozen=True)
class Report:
    """A report is the result of `rlkit.check`. It prints as the command does.

    Attributes:
        facts: What was measured, as a line of text for each heading.
        findings: What is probably wrong. It is empty for a healthy environment or run.
    """

    facts: dict[str, str] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)

    def __str__(self) -> str:
        facts = [f"{heading}: {text}" for heading, text in self.facts.items()]
        findings = [str(finding) for finding in self.findings] or ["No findings."]
        return "\n".join([*facts, "", *findings])

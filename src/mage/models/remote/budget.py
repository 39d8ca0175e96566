"""A cap on what served opponents and a served player may spend in a run."""

import threading
from dataclasses import dataclass, field

from mage.core.errors import RunError


class BudgetSpentError(RunError):
    """Training saves and stops on this."""


@dataclass
class Budget:
    max_requests: int | None = None
    max_tokens: int | None = None
    requests: int = 0
    tokens: int = 0
    _lock: threading.Lock = field(default_factory=threading.Lock, repr=False, compare=False)

    @property
    def spent(self) -> dict[str, int]:
        return {"requests": self.requests, "tokens": self.tokens}

    def has_spent(self, requests: int, tokens: int) -> None:
        """On resuming. A checkpoint and the player's ledger each have a count, and either may be the later."""
        self.requests, self.tokens = max(self.requests, requests), max(self.tokens, tokens)

    def admit(self) -> None:
        """Count a request before it is sent, so that those in flight cannot pass the cap together."""
        with self._lock:
            for name, spent, cap in (
                ("requests", self.requests, self.max_requests),
                ("tokens", self.tokens, self.max_tokens),
            ):
                if cap is not None and spent >= cap:
                    raise BudgetSpentError(f"Served models have reached the cap of serving.max_{name}.")
            self.requests += 1

    def spend(self, tokens: int) -> None:
        with self._lock:
            self.tokens += tokens

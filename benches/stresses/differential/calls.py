"""A call, and what the provider does with each attempt at it."""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto


class Api(StrEnum):
    CHAT = auto()
    RESPONSES = auto()
    MESSAGES = auto()


class Refusal(Enum):
    """A status, an error code, a message and any `Retry-After`."""

    TIMEOUT = 408, "timeout", "The request timed out.", None
    CONFLICT = 409, "conflict_error", "Another request holds the lock.", None
    SERVER_ERROR = 500, "server_error", "The server had an error.", None
    BAD_GATEWAY = 502, "bad_gateway", "Bad gateway.", None
    UNAVAILABLE = 503, "service_unavailable", "The service is unavailable.", None
    NO_CHANNEL = 503, "model_not_found", "No available channel for this model in the group default.", None
    EDGE_ERROR = 520, "unknown", "The origin returned an unknown error.", None
    OVERLOADED = 529, "overloaded_error", "Overloaded", None
    THROTTLE = 429, "rate_limit_exceeded", "Too many requests.", None
    THROTTLE_WITH_WAIT = 429, "rate_limit_exceeded", "Too many requests.", 1
    THROTTLE_AS_QUOTA = 429, "insufficient_quota", "Allocated quota exceeded, please increase your quota limit.", None
    THROTTLE_AS_USAGE = 429, "usage_limit_reached", "The usage limit has been reached.", 1
    THROTTLE_AS_NUMBER = 429, "1302", "您当前使用该API的并发数过高，请降低并发。", None
    TOO_LARGE = 429, "rate_limit_exceeded", "This request would exceed your limit of tokens a minute.", 3600
    BAD_INPUT = 500, "server_error", "Could not process the image.", None
    BAD_URL = 504, "timeout", "Timed out while downloading the image.", None
    BAD_REQUEST = 400, "invalid_request_error", "The image is not valid.", None


class Breakage(Enum):
    HANG = auto()
    RESET = auto()
    # Halfway through the answer.
    DROPPED = auto()
    CLOSED = auto()
    GZIP_CLOSED = auto()
    ERROR_EVENT = auto()
    NO_FINISH_REASON = auto()
    ABORT = auto()
    NETWORK_ERROR = auto()
    # A 200 with no answer in it.
    EMPTY = auto()
    WEB_PAGE = auto()
    ERROR_IN_200 = auto()
    NO_CHOICES = auto()
    BASE_RESP = auto()


Fault = Refusal | Breakage


class Delivery(Enum):
    """The ways in which a whole answer comes."""

    PLAIN = auto()
    KEPT_ALIVE = auto()
    GZIP = auto()
    IN_FRAGMENTS = auto()
    CRLF = auto()
    NO_DONE = auto()
    # From a model that never sends one.
    NO_FINISH_REASON = auto()


class Content(Enum):
    TEXT = auto()
    TEXT_AT_LIMIT = auto()
    TOOL_CALLS = auto()
    # A valid call and an invalid one. Asked again, the model rewords the valid one.
    INVALID_TOOL_CALL = auto()


@dataclass
class Call:
    number: int
    trouble: str
    at: float
    tenant: int
    api: Api
    is_streamed: bool
    content: Content
    has_key: bool
    # One for each of the first attempts. In a hopeless call, the last repeats.
    faults: tuple[Fault, ...] = ()
    is_hopeless: bool = False
    delivery: Delivery = Delivery.PLAIN
    delay: float = 0
    padding: int = 0
    # The SDK's timeout, if not its default; and when the caller gives up on the call and all its retries.
    timeout: float | None = None
    patience: float = 40
    # Timing decides whether it is answered, so only the truth of an answer is judged.
    is_chancy: bool = False

    def fault(self, attempt: int) -> Fault | None:
        if attempt < len(self.faults):
            return self.faults[attempt]
        return self.faults[-1] if self.is_hopeless else None

    def is_sure_direct(self) -> bool:
        """Whether the SDK's two retries are bound to get the answer."""
        retried = {*Refusal, Breakage.HANG, Breakage.RESET} | (set() if self.is_streamed else {Breakage.DROPPED})
        is_in_time = self.delivery is Delivery.KEPT_ALIVE or self.timeout is None or self.delay < self.timeout
        is_retried = len(self.faults) <= 2 and retried.issuperset(self.faults)
        return is_in_time and is_retried and not self.is_hopeless and not self.is_chancy

    def __str__(self) -> str:
        parts = [
            f"call {self.number} ({self.trouble}) at {self.at:.2f} s",
            f"tenant {self.tenant}",
            self.api + " stream" * self.is_streamed,
            self.content.name.lower(),
            "keyed" * self.has_key,
            f"timeout {self.timeout} s" if self.timeout else "",
        ]
        ending = self.delivery.name.lower() + f" answer after {self.delay:.1f} s"
        attempts = [*(fault.name.lower() for fault in self.faults), "the same for ever" if self.is_hopeless else ending]
        return f"{', '.join(filter(None, parts))}: {', then '.join(attempts)}"

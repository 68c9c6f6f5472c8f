"""The paper's labeller (appendix 0.G): a language model behind an OpenAI-compatible endpoint.

A rate limit, a server error or a time-out is retried with back-off. If the server rejects the JSON
schema or the temperature, the request goes without it, and a warning says so. Every answer is still
checked against the schema, and one that keeps breaking it counts as a refusal. The command stops if
none of the first 10 captions gets a valid answer.
"""

import concurrent.futures
import dataclasses
import json
import logging
import os
import re
import threading
import urllib.parse
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from medic_jax.errors import UserError
from medic_jax.io.files import cache_dir, fingerprint
from medic_jax.labeling.answer_cache import AnswerCache
from medic_jax.labeling.prompts import Prompt
from medic_jax.runtime.progress import progress_bar
from medic_jax.text.taxonomy import Types

logger = logging.getLogger(__name__)

KEY_VARIABLE = "OPENAI_API_KEY"
# Labelling stops if the model fails on this many captions before its first valid answer.
MAX_OPENING_FAILURES = 10

_REMINDER = "That was not valid. Reply only with the JSON for the last caption, using the types."
_REMEDIES = {
    401: f"Set {KEY_VARIABLE} to a key for this endpoint.",
    403: f"Check that the key in {KEY_VARIABLE} may use this model.",
    404: "Check --model, and that --endpoint is the API's root, which usually ends in /v1.",
    429: "Lower --concurrency, or check your quota.",
}


@dataclasses.dataclass(frozen=True)
class Endpoint:
    """A model and how to call it. The key stays in the environment.

    Attributes:
        url: The API's root. There is no default, so captions go only where the user sends them.
        concurrency: The maximum number of requests in flight at once.
        timeout: Seconds to wait for one answer.
        retries: Further tries after a time-out, a rate limit, a server error or an invalid answer.
    """

    url: str
    model: str
    concurrency: int = 4
    timeout: float = 60.0
    retries: int = 4
    temperature: float = 0.0

    def __post_init__(self) -> None:
        try:
            parts = urllib.parse.urlsplit(self.url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid or not self.url.isprintable():
            raise UserError("--endpoint must be a URL, such as http://localhost:8080/v1.")
        if "@" in parts.netloc or parts.query:
            raise UserError(
                f"--endpoint must hold no password or query. Put the key in {KEY_VARIABLE}."
            )


def ask_model(
    captions: Iterable[str], prompt: Prompt, endpoint: Endpoint
) -> dict[str, Types | None]:
    """Asks for each distinct caption's types; None if the model refused or gave no valid answer.

    Valid answers are cached as they arrive, under the endpoint, model, temperature and prompt.
    """
    question = [endpoint.url.rstrip("/"), endpoint.model, endpoint.temperature, prompt.messages("")]
    cache = AnswerCache(cache_dir() / "labels" / f"{fingerprint(question)}.txt")
    answers = {text: prompt.parse(cache.get(text)) if text else () for text in captions}
    pending = [text for text, types in answers.items() if types is None]
    if not pending:
        return answers

    has_answered = any(text and types is not None for text, types in answers.items())
    done = len(answers) - len(pending)
    with (
        _Session(prompt, endpoint, cache) as session,
        progress_bar("Labelling", len(answers), "caption", initial=done) as bar,
    ):
        for count, (text, types) in enumerate(session.ask_all(pending), start=1):
            answers[text] = types
            bar.update()
            has_answered |= types is not None
            if not has_answered and count >= MAX_OPENING_FAILURES:
                raise UserError(
                    f"{endpoint.model} at {endpoint.url} gave no valid answer for its first "
                    f"{count} captions. Choose a chat model that can answer in JSON."
                )
    return answers


def _request_options(prompt: Prompt, temperature: float) -> list[dict[str, Any]]:
    """Lists a request's optional parameters, from all that we want down to none."""
    schema = {"name": "types", "strict": True, "schema": prompt.schema}
    formats: list[dict[str, Any]] = [
        {"response_format": {"type": "json_schema", "json_schema": schema}},
        {"response_format": {"type": "json_object"}},
        {},
    ]
    return [form | more for more in ({"temperature": temperature}, {}) for form in formats]


def _may_refuse_options(status: int, message: str) -> bool:
    """Servers word a refusal in many ways, so any bad request counts. A few send it as a 5xx."""
    names_one = re.search("response_format|json_schema|temperature", message)
    return status in (400, 422) or (status >= 500 and names_one is not None)


class _Session:
    """The API client and its threads. On exit, requests in flight finish and no others start."""

    def __init__(self, prompt: Prompt, endpoint: Endpoint, cache: AnswerCache) -> None:
        try:
            import openai  # An optional extra, so it is imported only where it is used.
        except ImportError as error:
            raise UserError(
                "--endpoint needs the openai package. Install it: pip install openai"
            ) from error
        self._prompt, self._endpoint, self._cache = prompt, endpoint, cache
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise UserError(f"{KEY_VARIABLE} holds a character that no key has. Set it again.")
        # The client retries time-outs, 429 and 5xx itself, with back-off and Retry-After.
        self._client = openai.OpenAI(
            base_url=endpoint.url,
            api_key=self._key or "none",  # Local servers need none, but the client insists.
            timeout=endpoint.timeout,
            max_retries=endpoint.retries,
        )
        self._pool = concurrent.futures.ThreadPoolExecutor(endpoint.concurrency)
        self._stopped = threading.Event()
        self._options = _request_options(prompt, endpoint.temperature)
        self._accepted = 0  # The index of the first options that the server has not refused.

    def __enter__(self) -> "_Session":
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._pool.shutdown(cancel_futures=True)
        self._client.close()

    def ask_all(self, captions: Sequence[str]) -> Iterator[tuple[str, Types | None]]:
        """Yields each caption with its answer, in order."""
        return zip(captions, self._pool.map(self._ask, captions), strict=True)

    def _ask(self, caption: str) -> Types | None:
        messages = self._prompt.messages(caption)
        for _ in range(1 + self._endpoint.retries):
            if self._stopped.is_set() or (answer := self._complete(messages)) is None:
                break
            if (types := self._prompt.parse(answer)) is not None:
                self._cache.put(caption, json.dumps({"types": types}))
                return types
            # At temperature 0 the same chat would bring the same answer.
            messages += [
                {"role": "assistant", "content": answer[:200] or "?"},
                {"role": "user", "content": _REMINDER},
            ]
        return None

    def _complete(self, messages: Any) -> str | None:
        """Returns the model's reply: None for a refusal, and empty if it is malformed."""
        import openai  # An optional extra.

        try:
            reply = self._send(messages)
        except openai.APIError as error:
            if error.code == "content_filter":
                return None
            self._stopped.set()
            raise UserError(self._explain(error)) from None  # The cause may quote the key.
        try:
            choice = json.loads(reply)["choices"][0]
            if choice["message"].get("refusal") or choice.get("finish_reason") == "content_filter":
                return None
            return str(choice["message"]["content"] or "")
        except (ValueError, LookupError, TypeError, AttributeError):
            return ""

    def _send(self, messages: Any) -> str:
        """Sends the chat with fewer and fewer options until the server accepts it."""
        import openai  # An optional extra.

        create, index = self._client.chat.completions.with_raw_response.create, self._accepted
        while True:
            options = self._options[index]
            try:
                reply = create(model=self._endpoint.model, messages=messages, **options)
                break
            except openai.APIStatusError as error:
                index += 1
                refused = _may_refuse_options(error.status_code, error.message)
                if not refused or error.code == "content_filter" or index == len(self._options):
                    raise
        if index > self._accepted:
            self._accepted = index
            self._warn_of_missing(options)
        return reply.text

    def _warn_of_missing(self, options: Mapping[str, Any]) -> None:
        if options.get("response_format") != self._options[0]["response_format"]:
            logger.warning("The server refuses a JSON schema. Its answers are still checked here.")
        if "temperature" not in options:
            message = "The server refuses a temperature of %g, so the model samples at its default."
            logger.warning(message, self._endpoint.temperature)

    def _explain(self, error: Exception) -> str:
        import openai  # An optional extra.

        if isinstance(error, openai.APIStatusError):
            detail = str(error.body.get("message") if isinstance(error.body, dict) else error.body)
            detail = detail.replace(self._key, "[key]") if self._key else detail
            cause = f"answered {error.status_code} ({' '.join(detail.split())[:200]})"
            remedy = _REMEDIES.get(error.status_code, "Check the server and --model.")
        elif isinstance(error, openai.APITimeoutError):
            cause = f"did not answer within {self._endpoint.timeout:g} s"
            remedy = "Raise --timeout, or lower --concurrency."
        else:
            cause, remedy = "cannot be reached", "Check --endpoint, and that the server is running."
        return f"{self._endpoint.url} {cause}. {remedy} The same command resumes from the cache."

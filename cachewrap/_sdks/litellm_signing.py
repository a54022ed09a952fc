"""An AWS signature covers the body, and LiteLLM signs before we see it. So each of its signatures can sign again."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from litellm.llms.bedrock.base_aws_llm import BaseAWSLLM

from cachewrap._base.data import Json
from cachewrap._base.guard import Guard
from cachewrap._sdks.bodies import encoded
from cachewrap._sdks.patch import Method, Patch

type Signed = tuple[Mapping[str, str], Any]
"""Headers, and the content that they vouch for."""
_SIGNED = re.compile("authorization|date|x-amz.*", re.IGNORECASE)
_NOTING = Guard("LiteLLM's signing of a request could not be followed, so it is sent as given")


class Signature(str):
    """An Authorization header. It is dropped with its request, so no credential is kept any longer than that."""

    sign: Callable[[str, Json], Signed]

    def again(self, url: str, body: Json) -> Signed:
        """Only the headers that signing sets or covers."""
        headers, content = self.sign(url, body)
        return {name: value for name, value in headers.items() if _SIGNED.fullmatch(name)}, content

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)  # a copy, such as a logger's, is plain text


def install(patch: Patch) -> None:
    takes = ("endpoint_url", "data", "headers")
    patch.around(BaseAWSLLM, "get_request_headers", partial(_note, _sign_text), takes)
    patch.around(BaseAWSLLM, "_sign_request", partial(_note, _sign_data), ("api_base", "request_data", "headers"))


def _note(sign: Callable[..., Signed], original: Method, /, *args: Any, **kwargs: Any) -> Any:
    result = original(*args, **kwargs)
    with _NOTING:
        headers = result[0] if isinstance(result, tuple) else result.headers
        if not args and headers.get("Authorization", "").startswith("AWS4"):  # as opposed to a bearer token
            headers["Authorization"] = signature = Signature(headers["Authorization"])
            signature.sign = partial(sign, partial(original, **kwargs | {"headers": dict(kwargs["headers"] or {})}))
    return result


def _sign_text(get_request_headers: Method, url: str, body: Json) -> Signed:
    return get_request_headers(endpoint_url=url, data=(content := encoded(body))).headers, content


def _sign_data(sign_request: Callable[..., Signed], url: str, body: Json) -> Signed:
    return sign_request(api_base=url, request_data=body)

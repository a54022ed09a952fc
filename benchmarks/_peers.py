"""Two frameworks' own Anthropic caching, on a bare client.

Each is timed at its model layer, on messages already in its own classes and without its agent loop, which favours it.
"""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

from _prompts import Prompt, Turn

Prepare = Callable[[Prompt], Callable[[], Any]]
"""Does the untimed work on a prompt, and gives the call to time."""


def langchain(client: Any, model: str, is_async: bool) -> Prepare:
    from langchain.agents.middleware.types import ModelRequest
    from langchain_anthropic import ChatAnthropic
    from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
    from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
    from langchain_core.tools import StructuredTool

    chat = ChatAnthropic(model=model, max_tokens=4096, **{"async_client" if is_async else "client": client})
    middleware = AnthropicPromptCachingMiddleware()

    def message(turn: Turn) -> Any:
        if turn.kind == "call":
            return AIMessage("", tool_calls=[{"id": turn.call_id, "name": "tool_0", "args": turn.arguments}])
        if turn.kind == "result":
            return ToolMessage(turn.text, tool_call_id=turn.call_id)
        return HumanMessage(turn.text) if turn.kind == "user" else AIMessage(turn.text)

    def send(request: Any) -> Any:
        bound = request.model.bind_tools(request.tools, **request.model_settings)
        return (bound.ainvoke if is_async else bound.invoke)([request.system_message, *request.messages])

    def prepare(prompt: Prompt) -> Callable[[], Any]:
        request = ModelRequest(
            model=chat,
            system_message=SystemMessage(prompt.system),
            tools=[StructuredTool(name=n, description=text, args_schema=schema) for n, text, schema in prompt.tools],
            messages=list(map(message, prompt.turns)),
        )
        return partial(middleware.awrap_model_call if is_async else middleware.wrap_model_call, request, send)

    return prepare


def pydantic_ai(client: Any, model: str) -> Prepare:
    from pydantic_ai import messages as parts
    from pydantic_ai.models import ModelRequestParameters
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider
    from pydantic_ai.tools import ToolDefinition

    claude = AnthropicModel(model, provider=AnthropicProvider(anthropic_client=client))

    def message(turn: Turn, instructions: str) -> Any:
        match turn.kind:
            case "call":
                return parts.ModelResponse([parts.ToolCallPart("tool_0", turn.arguments, turn.call_id)])
            case "assistant":
                return parts.ModelResponse([parts.TextPart(turn.text)])
            case "result":
                part = parts.ToolReturnPart("tool_0", turn.text, turn.call_id)
            case _:
                part = parts.UserPromptPart(turn.text)
        return parts.ModelRequest([part], instructions=instructions)

    def prepare(prompt: Prompt) -> Callable[[], Any]:
        tools = [ToolDefinition(name=n, description=text, parameters_json_schema=s) for n, text, s in prompt.tools]
        history = [message(turn, prompt.system) for turn in prompt.turns]
        settings = {"cache": True, "max_tokens": 4096}
        return partial(claude.request, history, settings, ModelRequestParameters(function_tools=tools))

    return prepare


def installed(client: Any, model: str, is_async: bool) -> dict[str, Prepare]:
    peers = {}
    if find_spec("langchain") and find_spec("langchain_anthropic"):
        peers["LangChain"] = langchain(client, model, is_async)
    if is_async and find_spec("pydantic_ai"):
        peers["pydantic-ai"] = pydantic_ai(client, model)
    return peers

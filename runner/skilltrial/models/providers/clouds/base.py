"""Defines what the cloud providers share: Claude Code's variables select one, and the SDK signs its calls."""

import threading
from abc import abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from attrs import define, field

from skilltrial import extras
from skilltrial.errors import UserError
from skilltrial.gateway import Upstream, model_names
from skilltrial.gateway.lenient_json import Json
from skilltrial.gateway.request import ModelRequest, OutgoingRequest
from skilltrial.gateway.upstream.adapter import ProtocolAdapter
from skilltrial.models.providers import claude_names, env_vars
from skilltrial.models.providers.access import ModelAccess
from skilltrial.models.providers.protocol import Provider

if TYPE_CHECKING:
    import anthropic
    import httpx2

_DIALECT = "messages"
_SECRET_HEADERS = ("authorization", "x-amz-security-token")
_PLACEHOLDER_TOKEN = "none"  # The SDK gets it so that it looks for no credentials. It is never sent.


@define(eq=False)
class CloudAdapter(ProtocolAdapter):
    """Uses the anthropic SDK's client for a cloud to rewrite and sign each request.

    That client has a mock transport and sends nothing. The gateway sends the request that it built.
    """

    cloud_name: ClassVar[str]
    api_version: ClassVar[str]  # The cloud's name for `API_VERSION`.
    sign_in_advice: ClassVar[str]  # What to tell a user who has no credentials.

    region: str
    token: str | None = field(repr=False)  # A bearer token to use in place of the cloud's own credentials.
    _client: "anthropic.AnthropicBedrock | anthropic.AnthropicVertex | None" = field(default=None, init=False)
    _secrets: frozenset[str] = field(factory=frozenset, init=False, repr=False)
    _lock: threading.Lock = field(factory=threading.Lock, init=False)

    @abstractmethod
    def make_client(self, **options: Any) -> "anthropic.AnthropicBedrock | anthropic.AnthropicVertex":
        """Return the SDK's client for this cloud, with its credentials and these options."""

    @abstractmethod
    def supports_beta(self, beta: str, model: str) -> bool:
        """Return whether a beta may be sent. A cloud refuses the whole call if it does not know one."""

    @property
    def secrets(self) -> frozenset[str]:
        """Return the tokens that the SDK has put into requests so far."""
        return self._secrets

    def adapt_request(
        self, request: ModelRequest, default: OutgoingRequest, base_url: str
    ) -> OutgoingRequest:
        """Return the request with the cloud's URL, body format and signature."""
        from skilltrial.gateway.dialects.messages import API_VERSION

        headers = {**default.headers, "accept": "application/json"}
        # Some models at a cloud do not have the SDK's later API version. That version only removes features,
        # so a request that was written for it is valid in the first version too.
        headers["anthropic-version"] = API_VERSION
        body = request.body | {"anthropic_version": self.api_version}
        betas = [beta.strip() for beta in headers.pop("anthropic-beta", "").split(",")]
        if supported := [beta for beta in betas if beta and self.supports_beta(beta, request.model)]:
            headers["anthropic-beta"] = ",".join(supported)
        with self._lock:  # Only one thread at a time may refresh the credentials.
            signed = self._sign(base_url, request.path, headers, body)
            signed_headers = dict(signed.headers)
            if signed_headers.get("authorization") == f"Bearer {_PLACEHOLDER_TOKEN}":
                del signed_headers["authorization"]
            for name in _SECRET_HEADERS:
                value = signed_headers.get(name, "")
                if not value.startswith("AWS4-"):  # A signature is valid for one request, so it is no secret.
                    self._secrets |= {value.removeprefix("Bearer ")}
        return OutgoingRequest(str(signed.url), signed_headers, signed.content)

    def _sign(self, base_url: str, path: str, headers: Mapping[str, str], body: Json) -> "httpx2.Request":
        """Return the HTTP request that the SDK builds. Raises `UserError` if it finds no credentials."""
        import anthropic
        import httpx2

        try:
            if self._client is None:
                transport = httpx2.MockTransport(lambda _: httpx2.Response(200))
                self._client = self.make_client(
                    base_url=base_url,
                    max_retries=0,
                    open_telemetry=False,
                    http_client=httpx2.Client(transport=transport, trust_env=False),
                )
            response = self._client.post(
                path, cast_to=httpx2.Response, body=body, options={"headers": headers}
            )
        except Exception as error:  # The errors of the clouds' libraries have no common base class.
            detail = " ".join(str(error).split())
            cause = f"could not get credentials for {self.cloud_name} ({detail:.300})"
            if isinstance(error, anthropic.APIConnectionError):
                raise ConnectionError(cause) from None
            raise UserError(f"{cause}; {self.sign_in_advice}") from None
        return response.request


class CloudProvider(Provider):
    """Serves Claude at a cloud, configured by the same variables that Claude Code uses."""

    dialects = (_DIALECT,)

    prefix: str  # The prefix of its models' names. It also names its extra and its variables.
    required_modules: tuple[str, ...]
    aliases: Mapping[str, str] = claude_names.ALIASES
    secret_variables: tuple[str, ...] = ()

    @abstractmethod
    def model_id(self, name: str) -> str:
        """Return the cloud's id for a model that is given by Anthropic's name, or already by that id."""

    @abstractmethod
    def make_adapter(self, name: str, token: str | None, environ: Mapping[str, str]) -> CloudAdapter:
        """Return the adapter for the named model. With a `token`, it uses none of the cloud's credentials."""

    @abstractmethod
    def default_url(self, region: str) -> str:
        """Return the base URL of the cloud's API in a region."""

    @property
    def advice(self) -> str:
        """Return what the user must set to use this provider."""
        return f"set {' or '.join(self.key_variables)}"

    def owns(self, model: str) -> bool:
        """Return whether the name has this cloud's prefix."""
        return model_names.provider_prefix(model) == self.prefix

    def is_selected(self, environ: Mapping[str, str]) -> bool:
        """Return whether Claude Code's variable for this cloud, such as CLAUDE_CODE_USE_BEDROCK, is on."""
        return env_vars.is_enabled(environ, f"CLAUDE_CODE_USE_{self.prefix.upper()}")

    def has_key(self, environ: Mapping[str, str]) -> bool:
        """Return whether the cloud is selected. Its credentials need not be in any variable."""
        return self.is_selected(environ)

    def access(self, model: str | None, environ: Mapping[str, str]) -> ModelAccess | None:
        """Return access if the model's prefix or the environment selects this cloud."""
        if not (self.is_selected(environ) or (model and self.owns(model))):
            return None
        if all(environ.get(name) == "" for name in self.key_variables):
            return None  # CI passes a missing secret as an empty variable.
        requested = model or env_vars.get(environ, "ANTHROPIC_MODEL") or claude_names.DEFAULT_MODEL
        resolved = claude_names.resolve(model_names.without_prefix(requested), environ, self.aliases)
        name, context_suffix = model_names.split_context_suffix(resolved)
        token = None
        if env_vars.is_enabled(environ, f"CLAUDE_CODE_SKIP_{self.prefix.upper()}_AUTH"):
            # The user's own proxy signs the requests.
            token = env_vars.get_credential(environ, "ANTHROPIC_AUTH_TOKEN") or _PLACEHOLDER_TOKEN
        adapter = self.make_adapter(name, token, environ)
        custom_url = env_vars.get_url(environ, f"ANTHROPIC_{self.prefix.upper()}_BASE_URL")
        secrets = [adapter.token, *(env_vars.get(environ, variable) for variable in self.secret_variables)]
        upstream = Upstream(
            _DIALECT,
            custom_url or self.default_url(adapter.region),
            None,
            headers=env_vars.get_headers(environ, "ANTHROPIC_CUSTOM_HEADERS"),
            other_secrets=tuple(secret for secret in secrets if secret),
            adapter=adapter,
            may_truncate=False,
        )
        require_libraries = partial(
            extras.require, self.prefix, self.required_modules, f"the client for {adapter.cloud_name}"
        )
        full_name = f"{self.prefix}:{self.model_id(name)}{context_suffix}"
        return ModelAccess(full_name, upstream, require_libraries=require_libraries)

"""Loads the serving certificate from a Secret, and switches to a new one once the API server trusts its CA."""

import ssl
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

import structlog

from muster_agent.admission import webhook_config
from muster_agent.admission.webhook_config import Endpoint
from muster_agent.webhook.inputs import Inputs
from muster_agent.webhook.tls.key_pair import InvalidKeyPair, KeyPair
from muster_common import clock
from muster_common.kube import Client, Informer, WorkQueue
from muster_common.objects import SECRETS, Key, Object
from muster_common.tasks import run_all

OWN_SECRET = "muster-webhook-tls"
# An API server takes a moment to load a configuration, and does not say when it has.
_CONFIG_LOAD_DELAY = timedelta(seconds=3)
# How long an old authority stays trusted, for replicas that are slower to switch than this one.
_OLD_CA_OVERLAP = timedelta(minutes=2)

log = structlog.get_logger()


@dataclass(frozen=True)
class TlsOptions:
    """The `--tls-*` flags: where the serving certificate comes from."""

    source: Literal["self-managed", "secret", "csr"]
    secret: str
    ca_secret: str | None
    signer: str


class CertificateWatcher:
    """Watches the TLS Secret, and provides the server's SSLContext and the CA bundle to register."""

    def __init__(self, client: Client, inputs: Inputs, endpoint: Endpoint, options: TlsOptions) -> None:
        self.secret = Key(endpoint.namespace, options.secret)
        self.latest: KeyPair | None = None
        """What the Secret holds, if that is usable."""
        self.problem: str | None = "the certificate has not been loaded yet"
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.sni_callback = self._choose_certificate
        self._inputs = inputs
        self._host = endpoint.host
        self._is_self_managed = options.source == "self-managed"
        self._ca_secret = Key(endpoint.namespace, options.ca_secret) if options.ca_secret else None
        self._secrets = {
            key: Informer(client, SECRETS, _data_of, namespace=key.namespace, fields=f"metadata.name={key.name}")
            for key in filter(None, (self.secret, self._ca_secret))
        }
        self._served: KeyPair | None = None
        self._served_context = self.context
        self._trusted_since: tuple[bytes, datetime] | None = None
        self._retired: dict[bytes, datetime] = {}
        self._handlers: list[Callable[[], object]] = []
        self._queue: WorkQueue[None] = WorkQueue("webhook certificate", self._reconcile, workers=1)
        inputs.on_change(lambda: self._queue.add(None))
        for informer in self._secrets.values():
            informer.on_change(lambda *_: self._queue.add(None))
            informer.on_health(lambda: self._queue.add(None))

    @property
    def has_synced(self) -> bool:
        """Whether `latest` reflects the current content of the Secrets."""
        return not any(informer.problem for informer in self._secrets.values()) and not self._queue

    def data_of(self, key: Key) -> dict[str, str]:
        """The cached `data` of the TLS Secret or the CA Secret."""
        return self._secrets[key].get(key) or {}

    def why_not_ready(self) -> str | None:
        if self._served is None:
            return self.problem
        if not webhook_config.is_trusted(self._served.authority, self._inputs.registered):
            return "the webhook configuration does not trust our certificate yet"
        return None

    def ca_bundle(self, now: datetime) -> tuple[bytes, datetime | None]:
        """The CAs that the API server should trust, and when the next retired one drops out."""
        self._retired = {authority: until for authority, until in self._retired.items() if until > now}
        in_use = {key_pair.authority for key_pair in (self.latest, self._served) if key_pair}
        ca_bundle = b"".join(authority + b"\n" for authority in sorted(in_use | self._retired.keys()))
        return ca_bundle, min(self._retired.values(), default=None)

    def on_change(self, handler: Callable[[], object]) -> None:
        self._handlers.append(handler)

    async def run(self) -> None:
        await run_all(*self._secrets.values(), self._queue)

    def _choose_certificate(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        connection.context = self._served_context

    async def _reconcile(self, _: None) -> datetime | None:
        if problem := next((informer.problem for informer in self._secrets.values() if informer.problem), None):
            self.problem = problem
            return None
        requeue_at: datetime | None
        new = KeyPair.read(self.data_of(self.secret), self._ca_secret and self.data_of(self._ca_secret))
        try:
            context = new.context_for(self._host)
        except InvalidKeyPair as error:
            problem = f"cannot use the Secret {self.secret}: {error}"
            is_about_to_be_issued = self._is_self_managed and not self.data_of(self.secret)
            if problem != self.problem and not is_about_to_be_issued:
                log.warning("certificate not loaded", error=problem)
            self.latest, self.problem = None, problem
            requeue_at = clock.after(30)  # The certificate may become valid with time alone.
        else:
            self.latest, self.problem = new, None
            requeue_at = None if new == self._served else self._switch_when_trusted(new, context)
        for handler in self._handlers:
            handler()
        return requeue_at

    def _switch_when_trusted(self, new: KeyPair, context: ssl.SSLContext) -> datetime | None:
        """Serves the new key pair if the API server trusts its CA. Otherwise returns when to look again, if known."""
        old, configuration, now = self._served, self._inputs.registered, clock.now()
        if old and old.authority != new.authority:
            if not webhook_config.is_trusted(new.authority, configuration):
                self._trusted_since = None
                return None
            if not self._trusted_since or self._trusted_since[0] != new.authority:
                self._trusted_since = new.authority, now
            due = self._trusted_since[1] + _CONFIG_LOAD_DELAY
            if now < due and webhook_config.is_trusted(old.authority, configuration):
                return due
            self._retired[old.authority] = now + _OLD_CA_OVERLAP
        self._served, self._served_context = new, context
        log.info("serving certificate loaded", secret=str(self.secret))
        return None


def _data_of(secret: Object) -> dict[str, str]:
    return secret.get("data") or {}

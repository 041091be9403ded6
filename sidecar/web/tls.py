"""TLS for the produce listener."""

import ssl

from sidecar.config.access import TlsSettings
from sidecar.errors import ConfigError


def server_tls(settings: TlsSettings) -> ssl.SSLContext | None:
    if not settings.cert_file:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(settings.cert_file, settings.key_file)
    except OSError as error:
        raise ConfigError(f"tls: cannot load cert_file and key_file as PEM: {error}") from None
    return context

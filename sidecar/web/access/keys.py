"""Reading the public keys that sign tokens, from a JWKS or from PEM."""

import json
import re
from typing import Any

import jwt
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from msgspec import Struct

USABLE = "an RSA key of 2048 bits or more, or a P-256, P-384, P-521 or EdDSA key"

_BY_CURVE = {"secp256r1": ("ES256",), "secp384r1": ("ES384",), "secp521r1": ("ES512",)}
_PEM_BLOCK = re.compile(r"-----BEGIN ([A-Z0-9 ]+)-----[^-]*-----END \1-----")


class Key(Struct, frozen=True):
    public: Any
    algorithms: tuple[str, ...]  # set by the key, because a token must not choose how it is checked
    id: str | None = None


class BadKeys(Exception):
    """Its text finishes a sentence about the source, and quotes none of it."""


def parse_keys(content: bytes) -> list[Key]:
    """The usable keys, which may be none."""
    text = content.decode(json.detect_encoding(content), errors="replace").strip()
    keys = _from_jwks(text) if text.startswith("{") else _from_pem(text)
    return [key for key in keys if key.algorithms]


def _from_jwks(text: str) -> list[Key]:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        raise BadKeys("is not valid JSON") from None
    members = [document] if "kty" in document else document.get("keys")
    if not isinstance(members, list):
        raise BadKeys('is JSON without "keys", so not a JWKS (a discovery document names it in "jwks_uri")')
    keys = []
    for member in members:
        try:
            if member.get("use", "sig") == "sig" and "verify" in member.get("key_ops", ["verify"]):
                public = jwt.PyJWK(member).key
                algorithms = tuple(name for name in _algorithms(public) if member.get("alg") in (None, name))
                keys.append(Key(public, algorithms, member.get("kid")))
        except (jwt.PyJWTError, AttributeError, KeyError, NotImplementedError, TypeError, ValueError):
            continue  # a set may also hold keys of kinds that we do not know
    return keys


def _from_pem(text: str) -> list[Key]:
    if "PRIVATE KEY-----" in text:
        raise BadKeys("holds a private key; give only the public key (`openssl pkey -pubout`)")
    blocks = list(_PEM_BLOCK.finditer(text))
    if not blocks or len(blocks) != text.count("-----BEGIN"):
        raise BadKeys("is neither a JWKS nor whole PEM public keys or certificates")
    try:
        certificates = [
            x509.load_pem_x509_certificate(b[0].encode()) for b in blocks if b[1] == "CERTIFICATE"
        ]
        publics: list[Any] = [load_pem_public_key(b[0].encode()) for b in blocks if b[1] != "CERTIFICATE"]
        # In a chain, the authorities' keys are not ones that sign tokens.
        issuers = {one.issuer for one in certificates if one.issuer != one.subject}
        publics += [one.public_key() for one in certificates if one.subject not in issuers]
    except (ValueError, UnsupportedAlgorithm):
        raise BadKeys("has a PEM block that is not a public key or a certificate") from None
    return [Key(public, _algorithms(public)) for public in publics]


def _algorithms(public: object) -> tuple[str, ...]:
    if isinstance(public, rsa.RSAPublicKey) and public.key_size >= 2048:
        return ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512")
    if isinstance(public, ec.EllipticCurvePublicKey):
        return _BY_CURVE.get(public.curve.name, ())
    return ("EdDSA",) if isinstance(public, ed25519.Ed25519PublicKey | ed448.Ed448PublicKey) else ()

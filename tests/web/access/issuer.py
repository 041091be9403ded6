"""A token issuer. It signs with joserfc, so the tokens do not come from the library that checks them."""

import json
import time
from functools import cache

from joserfc import jwk, jws

ISSUER = "https://issuer.test"
AUDIENCE = "sidecar"
CLAIMS_SETTINGS = {"issuer": ISSUER, "audience": AUDIENCE}

_KINDS = {
    "RS": ("RSA", 2048),
    "PS": ("RSA", 2048),
    "ES256": ("EC", "P-256"),
    "ES384": ("EC", "P-384"),
    "ES512": ("EC", "P-521"),
    "Ed": ("OKP", "Ed25519"),
}


@cache
def _private_key(kind, name):
    return jwk.generate_key(*kind)


class Signer:
    def __init__(self, kid="one", algorithm="ES256"):
        self.kid = kid
        self.algorithm = algorithm
        self.key = _private_key(_KINDS.get(algorithm) or _KINDS[algorithm[:2]], kid)
        self.pem = self.key.as_pem(private=False)
        self.jwk = self.key.as_dict(private=False) | {"kid": kid}

    def token(self, header=None, **claims):
        """A claim or a header member set to None is left out."""
        usual = {
            "iss": ISSUER,
            "aud": AUDIENCE,
            "exp": int(time.time()) + 600,
            "sub": "alice",
            "scope": "kafka:w",
        }
        header = _present({"alg": self.algorithm, "kid": self.kid} | (header or {}))
        payload = json.dumps(_present(usual | claims)).encode()
        return jws.serialize_compact(header, payload, self.key, algorithms=[header["alg"]])

    def bearer(self, header=None, **claims):
        return {"Authorization": f"Bearer {self.token(header, **claims)}"}


def jwks(*signers):
    return json.dumps({"keys": [signer.jwk for signer in signers]}).encode()


def _present(members):
    return {name: value for name, value in members.items() if value is not None}

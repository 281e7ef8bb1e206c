"""BIP-340 signatures, by the libsecp256k1 that wallycore carries."""

import atexit
import secrets
import warnings

# Its bindings warn as they load and unload, and crash the interpreter if warnings are errors.
with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    import wallycore

_UNLOADING_WARNING = "builtin type swigvarlink"

wallycore.secp_randomize(secrets.token_bytes(32))  # Blinds signing against side channels.


@atexit.register
def _let_bindings_unload() -> None:
    """While it shuts down, Python goes by the filters that the latest warning met."""
    warnings.filterwarnings("ignore", _UNLOADING_WARNING)
    warnings.warn(_UNLOADING_WARNING, DeprecationWarning, stacklevel=1)


def public_key(secret: bytes) -> bytes:
    try:
        return bytes(wallycore.ec_public_key_from_private_key(secret)[1:])
    except ValueError:
        raise ValueError(
            "a secret key is 32 bytes, above 0 and below the order of the curve"
        ) from None


def sign(secret: bytes, digest: bytes) -> bytes:
    noise = secrets.token_bytes(32)
    return bytes(wallycore.ec_sig_from_bytes_aux(secret, digest, noise, wallycore.EC_FLAG_SCHNORR))


def verifies(key: bytes, digest: bytes, signature: bytes) -> bool:
    try:
        wallycore.ec_sig_verify(key, digest, wallycore.EC_FLAG_SCHNORR, signature)
    except ValueError:
        return False
    return True


def is_on_curve(key: bytes) -> bool:
    try:
        wallycore.ec_xonly_public_key_verify(key)
    except ValueError:
        return False
    return True

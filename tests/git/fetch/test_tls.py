import os
import shutil
import ssl
import subprocess

import pytest

from purgatorio.cli.demo.host import GitHost

pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")


def make_certificate(folder, name):
    key, certificate = folder / f"{name}.key", folder / f"{name}.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj"
    names = [f"/CN={name}", "-addext", f"subjectAltName=DNS:{name}"]
    files = ["-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *names, *files], check=True, capture_output=True)
    return str(certificate), key


@pytest.fixture
def certificate(tmp_path):
    return make_certificate(tmp_path, "git.example")


@pytest.fixture
def fetch(connect, work, stack, certificate):
    """Fetches from an https host. Returns what went wrong, or "fetched"."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*certificate)
    host = GitHost("127.0.0.2")
    host.socket = tls.wrap_socket(host.socket, server_side=True)
    url = stack.enter_context(host).add("x", work.git_dir)

    def fetch(name="git.example", **settings):
        client = connect(resolver=lambda *_: ["127.0.0.2"], **settings)
        commit = work.commit(os.urandom(8))
        outcome = client.turn(url.replace("http://127.0.0.2", f"https://{name}"), commit)
        return "fetched" if client.has(commit) else outcome.detail

    return fetch


def test_https_checks_the_certificate_against_the_name(fetch, certificate):
    assert fetch().startswith("TLS failed")
    assert fetch("other.example", ca_file=certificate[0]).startswith("TLS failed")
    assert fetch(ca_file=certificate[0]) == "fetched"


@pytest.mark.parametrize("store", ["system", "requests"])
def test_both_stores_are_trusted_unless_a_file_replaces_them(
    fetch, certificate, tmp_path, monkeypatch, store
):
    if store == "system":
        monkeypatch.setenv("SSL_CERT_FILE", certificate[0])
    else:
        monkeypatch.setattr("requests.utils.DEFAULT_CA_BUNDLE_PATH", certificate[0])
    assert fetch() == "fetched"
    other, _ = make_certificate(tmp_path, "other.example")
    assert fetch(ca_file=other).startswith("TLS failed")


def test_a_file_without_certificates_is_named(fetch, certificate):
    assert fetch(ca_file=str(certificate[1])).startswith("ca-file cannot be used")

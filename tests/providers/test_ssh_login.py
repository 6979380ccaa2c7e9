import paramiko
import pytest

from raiden_perf.errors import UsageError
from raiden_perf.providers.ssh import SshPool
from raiden_perf.providers.ssh.login import find_login, known_host_keys
from raiden_perf.providers.ssh.routes import Route

KEY, OTHER = paramiko.ECDSAKey.generate(), paramiko.ECDSAKey.generate()


def text(key):
    return f"{key.get_name()} {key.get_base64()}"


@pytest.mark.parametrize(
    ("lines", "port"),
    [
        ([f"tpu-a {text(KEY)}"], 22),
        ([f"10.0.0.2,TPU-A\t{text(KEY)}  a comment\r"], 22),
        ([f"tpu-a {text(OTHER)}", f"[tpu-a]:2222 {text(KEY)}"], 2222),
        ([f"{paramiko.HostKeys.hash_host('tpu-a')} {text(KEY)}", f"|1|x {text(OTHER)}"], 22),
        (["# x", "", "tpu-a ssh-ed25519 !", "tpu-a sk-new AAAA", f"tpu-a {text(KEY)}"], 22),
        ([f"@cert-authority tpu-a {text(OTHER)}", f"tpu-a {text(KEY)}"], 22),
        ([f"tpu-a {text(OTHER)}", f"tpu-a {text(KEY)}", f"@revoked\t* {text(OTHER)}"], 22),
    ],
    ids=["plain", "aliases", "port", "hashed", "junk", "authority", "revoked"],
)
def test_known_hosts_are_read_as_openssh_writes_them(tmp_path, lines, port):
    (tmp_path / "known").write_text("\n".join(lines))
    route = Route("tpu-a", port, known_hosts_files=(str(tmp_path / "known"),))
    assert known_host_keys(route) == [KEY]


def test_a_key_file_that_cannot_be_used_is_named(tmp_path):
    path = tmp_path / "key"
    pool = SshPool(sender="a", receiver="b", frameworks=("numpy",), key_file=str(path))
    with pytest.raises(UsageError, match="cannot read the key file"):
        find_login(pool)
    for content in ("", text(KEY), "-----BEGIN OPENSSH PRIVATE KEY-----\nAAAA\n"):
        path.write_text(content)
        with pytest.raises(UsageError, match="is not a private key"):
            find_login(pool)
    KEY.write_private_key_file(str(path), password="secret")
    with pytest.raises(UsageError, match="needs a passphrase"):
        find_login(pool)
    KEY.write_private_key_file(str(path))
    assert find_login(pool).key == KEY

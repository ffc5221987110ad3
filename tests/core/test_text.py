import json

import pytest

from ailab.core.text.cleaning import visible
from ailab.core.text.redaction import redact

KEY = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC\n" * 2


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("OPENAI_API_KEY=abc123 next", "OPENAI_API_KEY=[REDACTED] next"),
        ('{"password": "two words", "a": 1}', '{"password": "[REDACTED]", "a": 1}'),
        ("Cannot refresh token: connection refused", "Cannot refresh token: connection refused"),
        ("Invalid token: swordfish for bob", "Invalid token: [REDACTED] for bob"),
        ("GITHUB_TOKEN: invalid was set", "GITHUB_TOKEN: [REDACTED] was set"),
        ("contraseña: hola", "contraseña: [REDACTED]"),
        ("server --api-key abc123 --port 1", "server --api-key [REDACTED] --port 1"),
        ("postgres://app:p@ss@db/x", "postgres://app:[REDACTED]@db/x"),
        ("Authorization: Basic dXNlcjpwdw==", "Authorization: Basic [REDACTED]"),
        ("use " + "hf_" + "a" * 34, "use [REDACTED]"),
        ("use " + "ailab_" + "a-b" * 14, "use [REDACTED]"),
        ("AKIA" + "A" * 16, "[REDACTED]"),
        (f"a\n-----BEGIN PRIVATE KEY-----\n{KEY}-----END PRIVATE KEY-----\nb", "a\n[REDACTED]\nb"),
        (f"-----BEGIN RSA PRIVATE KEY-----\n{KEY}", "[REDACTED]"),
        (f"{KEY}-----END PRIVATE KEY-----", "[REDACTED]\n[REDACTED]\n[REDACTED]"),
    ],
)
def test_a_secret_is_masked(text, masked):
    assert redact(text) == redact(masked) == masked


@pytest.mark.parametrize(
    "text",
    [
        "max_tokens=4096 tokens: 12",
        "task-0123456789012345678901234",
        "http://nas:8080/a@b",
        "Failed password for root",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert redact(text) == text


def test_hidden_characters_are_spelled_out():
    assert visible("año\t中\n\x1b[2J\u202e\u00a0\u3164") == "año\t中\n<U+001B>[2J<U+202E><U+00A0><U+3164>"


def test_secrets_are_masked_inside_json_strings():
    text = json.dumps('PASSWORD="hunter2"\nsk-' + "a1B2" * 8 + '\n{"token": "abc"}')
    assert json.loads(redact(text)) == 'PASSWORD="[REDACTED]"\n[REDACTED]\n{"token": "[REDACTED]"}'


@pytest.mark.parametrize(
    "line",
    [
        "requirepass hunter2",
        '/etc/redis/redis.conf:790:masterauth "hunter2 and more"',
        "    auth_pass hunter2",
        "password hunter2",
        "12:  remote_password hunter2;",
        "+password\thunter2",
        '    psk="hunter2"',
        "PresharedKey = hunter2+/=",
        "Environment=DB_PASS=hunter2",
        "smtp_pass: hunter2",
        "<ApiKey>hunter2</ApiKey>",
        "define('DB_PASSWORD', 'hunter2');",
        "  'dbpassword' => 'hunter2',",
        "ada:$apr1$hunter2x$0123456789abcdefghijkl",
        "rocommunity hunter2 default",
        "13-requirepass hunter2",
        "redis-server --requirepass hunter2",
        '["redis-server",\n    "--requirepass",\n    "hunter2"]',
        "app\x00--db-password\x00hunter2\x00",
        "//nas/media /mnt cifs user=ada,pass=hunter2,ro 0 0",
        "    stats auth admin:hunter2",
    ],
)
def test_a_secret_in_a_configuration_file_is_masked(line):
    assert "hunter2" not in redact(f"before\n{line}\nafter\n")
    assert redact(f"before\n{line}\nafter\n").endswith("\nafter\n")


@pytest.mark.parametrize(
    "line",
    [
        "PasswordAuthentication no",
        "Failed password for root from 192.0.2.1 port 22",
        "sshd: password expired",
        "    proxy_pass http://127.0.0.1:3000;",
        "password_file /etc/mosquitto/passwd",
        "password\trequisite\tpam_deny.so",
        "PWD=/home/ada ; USER=root",
        "tests: pass=12 fail=0",
    ],
)
def test_what_only_mentions_a_secret_is_kept(line):
    assert redact(line) == line

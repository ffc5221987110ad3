import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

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


SECRETS_IN_USE = """\
root 812 0.0 mysqldump -uroot -phunter2 wiki
docker exec db mariadb-dump -u root -p'hunter2 and more' --all-databases
redis-cli -h nas -a hunter2 ping
redis-cli AUTH default hunter2
curl -u ada:hunter2 https://nas/api
curl -fsSu "ada:hunter2" https://nas/api
curl --user=ada:hunter2 https://nas/api
curl -H 'X-Api-Key: hunter2' https://nas/api
curl -H "Cookie: session=hunter2" https://nas
wget --http-password=hunter2 https://nas/file
sshpass -p hunter2 ssh ada@nas
mongodump -u ada -p hunter2
mosquitto_sub -h nas -u ada -P hunter2 -t '#'
ipmitool -I lanplus -H bmc -U admin -P hunter2 power status
smbclient //nas/media -U ada%hunter2
ldapsearch -x -D cn=admin -w hunter2
snmpwalk -v2c -c hunter2 switch
docker login -u ada -p hunter2 registry
openssl enc -aes-256-cbc -pass pass:hunter2
7z a -phunter2 out.7z
htpasswd -b /etc/nginx/users ada hunter2
lftp -u ada,hunter2 nas
PGPASSWORD=hunter2 pg_dump wiki
MYSQL_PWD=hunter2 mysql
psql "host=db user=wiki password=hunter2"
java -Djavax.net.ssl.keyStorePassword=hunter2 -jar app.jar
keytool -list -storepass hunter2
rclone lsd :sftp: --sftp-pass hunter2
tailscale up --authkey=hunter2
cloudflared tunnel run --token hunter2
mount -t cifs //nas/a /mnt -o username=ada,password=hunter2
ffmpeg -i rtsp://cam:Zq7/hunter2@192.0.2.7:554/stream
ffmpeg -i rtsp://cam:554/hunter2@192.0.2.7/stream
wiki:hunter2@tcp(db:3306)/wiki
GET /rest/ping.view?u=ada&p=hunter2&v=1.16.1 HTTP/1.1
GET /rest/stream?u=ada&t=hunter2&s=hunter2 HTTP/1.1
GET /library?X-Plex-Token=hunter2 HTTP/1.1
GET /api?mode=queue&apikey=hunter2 HTTP/1.1
GET /cgi-bin/api.cgi?cmd=Snap&user=admin&pwd=hunter2 HTTP/1.1
STATEMENT:  ALTER USER wiki WITH PASSWORD 'hunter2';
STATEMENT:  CREATE ROLE wiki LOGIN ENCRYPTED PASSWORD E'it''s hunter2';
Query CREATE USER 'wiki'@'%' IDENTIFIED BY 'hunter2'
Query ALTER USER wiki IDENTIFIED WITH mysql_native_password BY "hunter2"
Query SET PASSWORD FOR 'wiki'@'%' = PASSWORD('hunter2')
1700000000.1 [0 127.0.0.1:5000] "AUTH" "hunter2"
mysqladmin -u root password hunter2
ssh-keygen -t ed25519 -N hunter2
ntfy pub -u ada:hunter2 alerts
aws configure set aws_secret_access_key hunter2
curl -u hunter2: https://nas/api
curl -H "Authorization: hunter2" https://nas/api
curl -d 'pass=hunter2' https://nas/login
mount -o pass=hunter2,ro //nas/a /mnt
echo hunter2 | docker login -u ada --password-stdin
smtp://ada@example.org:hunter2@mail:587
redis://hunter2@cache:6379
SSHPASS=hunter2 REDISCLI_AUTH=hunter2 B2_ACCOUNT_KEY=hunter2
db.createUser({user:"ada",pwd:"hunter2"})
{"log": "running\\nmysqldump -phunter2"}
db:5432:wiki:wiki:hunter2
machine nas login ada password hunter2
"Cmd": ["redis-cli", "-a", "hunter2", "ping"]
mysql\x00-uroot\x00-phunter2\x00wiki"""


@pytest.mark.parametrize(
    "line",
    [*SECRETS_IN_USE.splitlines(), "mysqldump -u root \\\n  -phunter2", "ALTER USER a PASSWORD\n\t'hunter2'"],
)
def test_a_secret_is_masked_as_programs_take_and_log_it(line):
    masked = redact(f"before\n{line}\nafter\n")
    assert "hunter2" not in masked
    assert masked.startswith(f"before\n{line[:3]}")
    assert masked.endswith("\nafter\n")
    assert redact(masked) == masked


@pytest.mark.parametrize(
    "line",
    [
        "mysql -u root -p wiki",
        "ps aux | grep http | wc -l",
        "docker logs pihole | tail",
        "find /var/lib/mysql -print -perm 600",
        "journalctl -u mongod -p err",
        "docker run --name db mongo -p 27017:27017",
        "chown mongodb /x; mkdir -p /data/db",
        "docker://registry:5000/app@sha256:0123",
        "login admin password incorrect",
        "user root ran cat a >out.txt",
        "mysqld --port=3306 --pid-file=/run/mysqld/mysqld.pid",
        "docker run -p 8080:80 -u 1000:1000 nginx",
        "redis-cli -p 6380 info",
        "ssh -p 2222 ada@nas",
        "curl -sI http://localhost:8080/users/ada@example.org | sort -u",
        "GET /?p=123 HTTP/1.1",
        "mkdir -p /srv/a; ps -p 12",
        'FATAL:  password authentication failed for user "wiki"',
        "Access denied for user 'wiki'@'localhost' (using password: YES)",
    ],
)
def test_an_option_that_only_looks_like_a_secret_is_kept(line):
    assert redact(line) == line


WORDS = "http pihole docker login vault net ads curl mysql sshpass -p -u a:b | && ; \\ ' \" , : / @ = password".split()


@given(st.lists(st.tuples(st.sampled_from(WORDS), st.sampled_from([" ", " ", "", "\n", "\0"]))))
def test_no_command_line_is_an_error(words):
    assert redact("before\n" + "".join(map("".join, words))).startswith("before\n")

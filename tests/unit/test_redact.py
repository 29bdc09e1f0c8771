"""Redaction removes the secrets from every text, and nothing else."""

import base64
import json
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelci import redact
from accelci.known_secrets import PiecewiseText, Secrets


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("at https://me:p@ss@host/x.", "at https://host/x."),
        ("x @ git+https://token@host/x@v1", "x @ git+https://host/x@v1"),
        (
            "https://host/x.whl?a=1&X-Goog-Signature=abc",
            "https://host/x.whl?a=1&X-Goog-Signature=****",
        ),
        ("https://me:ab/cd+ef@host/x", "https://host/x"),
        ("git+https://host:8443/x@v1", "git+https://host:8443/x@v1"),
        ("git+ssh://git@host/x", "git+ssh://git@host/x"),
        ("https://${TOKEN}@host/x", "https://${TOKEN}@host/x"),
    ],
)
def test_credentials_are_removed(text, clean):
    assert redact.urls(text) == clean


HOSTS = st.sampled_from(["10.0.0.1:8476", "[::1]:80", "host", "host:80/path", "host/a?b=c"])
URLS = st.builds("{}://{}".format, st.sampled_from(["grpc", "https"]), HOSTS)
PASSWORDS = st.from_regex(r"[A-Z][a-z][0-9][!-~]{6,20}", fullmatch=True)


@given(st.lists(URLS | st.just("ci@example.com")), st.sampled_from([json.dumps, repr, ",".join]))
def test_text_between_a_url_and_a_later_at_sign_stays(items, write):
    text = write(items).replace('", ', '",').replace("', ", "',")
    assert redact.urls(text) == text


@given(st.from_regex(r"[a-z][\w%!$&*+,;=@.~-]{0,20}", fullmatch=True), URLS)
def test_any_password_leaves_a_url(password, url):
    assert redact.urls(url.replace("://", f"://me:{password}@")) == url


@given(PASSWORDS, st.sampled_from([str, repr, json.dumps]), st.text())
def test_a_value_is_hidden_however_it_is_printed(value, write, around):
    for secrets in (
        Secrets([{"DB_PASSWORD": value}]),
        Secrets([], ["--token", value]),
    ):
        assert secrets.hide(f"{around} {write(value)}").rstrip("'\"").endswith(redact.HIDDEN)


def test_a_plain_word_is_hidden_in_messages_but_renames_nothing():
    secrets = Secrets([{"PGPASSWORD": "postgres"}])
    assert secrets.hide_in_name("postgres/t.py::test[postgres]") == "postgres/t.py::test[postgres]"
    assert secrets.hide("test_postgres: bad login postgres.") == "test_postgres: bad login ****."


@pytest.mark.parametrize(
    ("names", "is_secret"),
    [
        ("HF_TOKEN AWS_SECRET_ACCESS_KEY JAX_TOKEN PGPASSWORD SYSTEM_ACCESSTOKEN NPM_AUTH", True),
        ("DB_PASS MYSQL_PWD GH_PAT AZURE_STORAGE_CONNECTION_STRING SLACK_WEBHOOK_URL", True),
        ("PWD OLDPWD PATH BYPASS XLA_DUMP_PASS __xla_gpu_enable_some_pass", False),
        ("JAX_DEBUG_KEY_REUSE XLA_FLAGS GIT_AUTHOR_NAME TOKENIZERS_PARALLELISM XAUTHORITY", False),
    ],
)
def test_which_names_are_secret(names, is_secret):
    assert {redact.is_secret(name) for name in names.split()} == {is_secret}


RANDOM = st.from_regex(r"[A-Z][a-z][0-9][A-Za-z0-9]{21,60}", fullmatch=True)


@given(PASSWORDS | RANDOM, st.integers(4, 12), st.integers(4, 12))
def test_neither_end_of_a_shortened_secret_stays(value, head, tail):
    if "." not in value:
        shortened = f"assert '{value[:head]}...{value[-tail:]}' == 1"
        assert Secrets([{"A_TOKEN": value}]).hide(shortened) == "assert '****...****' == 1"


@given(RANDOM, st.integers(16, 30), st.binary(max_size=5))
def test_a_random_secret_is_found_in_pieces_and_in_base64(value, width, before):
    secrets = Secrets([{"A_TOKEN": value}])
    assert secrets.hide("\n".join(textwrap.wrap(value, width))).startswith(
        "****\n" * (width < len(value)) or "****"
    )
    encoded = base64.b64encode(before + value.encode()).decode()
    assert len(secrets.hide(encoded)) < 20


KEY = "-----BEGIN PRIVATE KEY-----\nLeak0123456789abcdef\n-----END PRIVATE KEY-----\n"


@pytest.mark.parametrize(
    ("env", "printed"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "/Leak0K7MDENG"}, "/Leak0K7MDENG"),
        ({"GOOGLE_JSON": json.dumps({"a": {"clientSecret": "Leak-1234"}})}, "Leak-1234"),
        ({"STORAGE": "AccountName=a;AccountKey=Leak1234=="}, "Leak1234=="),
        ({"DATABASE": "Server=a;Pwd=Leak-1234;"}, "Leak-1234"),
        ({"BLOB": "https://host/a?sig=Leak1234"}, "Leak1234"),
        ({}, f"hf_Leak{'a' * 30} ghp_Leak{'a' * 32}"),
        ({}, f"{KEY} {KEY!r}"),
        ({"AUTH": "Bearer Leak-1_234", "A_CREDS": "me:Leak5678"}, "Leak-1_234 Leak5678"),
        ({"PASSWORD": "Leak a/b&c"}, "Leak+a%2Fb%26c Leak%20a/b%26c"),
    ],
)
def test_a_secret_is_known_by_its_key_or_its_shape(env, printed):
    assert "Leak" not in Secrets([env]).hide(printed)


def test_the_ordinary_text_around_a_secret_stays(tmp_path):
    table = json.dumps({"type": "service_account", "project_id": "myProject975318642", "key": KEY})
    secrets = Secrets(
        [
            {
                "GOOGLE_CREDENTIALS": table,
                "TOKEN_FILE": str(tmp_path),
                "MAX_TOKENS": "10000000",
                "EOS_TOKEN": "<|endoftext|>",
                "PIN_PASSWORD": "55555555",
            }
        ]
    )
    text = f"service_account myProject975318642 {tmp_path} .... 10000000 <|endoftext|> 0.555555551"
    assert secrets.hide(text) == text


def test_a_key_that_comes_a_line_at_a_time():
    text, lines = (
        PiecewiseText(Secrets([])),
        [*KEY.splitlines(keepends=True), "After0123456789abc\n"],
    )
    assert [text.hide(line) for line in lines] == [lines[0], "****\n", *lines[2:]]


@pytest.mark.parametrize(
    "command", ["HF_TOKEN=Leak1234", "A_TOKEN='Leak1234' x", "x --token Leak1234"]
)
def test_a_secret_within_a_command(command):
    assert Secrets([], ["sh", "-c", command]).hide("Leak1234") == redact.HIDDEN

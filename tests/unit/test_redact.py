"""Secrets leave every text, and nothing else does."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelci import redact
from accelci.known_secrets import Secrets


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
        ("JAX_DEBUG_KEY_REUSE XLA_FLAGS GIT_AUTHOR_NAME TOKENIZERS_PARALLELISM XAUTHORITY", False),
    ],
)
def test_which_names_are_secret(names, is_secret):
    assert {redact.is_secret(name) for name in names.split()} == {is_secret}

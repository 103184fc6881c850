import pytest

from tests.running import settings
from wordtable.settings.secrets import find_secrets, redact, strip_credentials


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://name:pass/w+rd@bucket/a.txt", "s3://bucket/a.txt"),
        ("ftp://name:p@ss@host/a@b.txt", "ftp://host/a@b.txt"),
        ("https://token@host/a.txt?X-Amz-Signature=abc", "https://host/a.txt"),
        ("az://container/a.txt?sv=1&sig=abc", "az://container/a.txt"),
        ("zip://a.txt::s3://name:password@bucket/a.zip", "zip://a.txt::s3://bucket/a.zip"),
        ("s3://bucket/part-?.txt", "s3://bucket/part-?.txt"),
        ("hf://datasets/name/set@main/a.txt", "hf://datasets/name/set@main/a.txt"),
    ],
)
def test_a_url_loses_its_credentials_and_nothing_else(url, shown):
    assert redact(f"Cannot read {url} today") == f"Cannot read {shown} today"


def test_credentials_are_known_wherever_they_are_given_and_never_recorded(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hidden-in-env")
    given = settings("corpus.path=s3://name:hidden%2Furl@bucket/a.txt", "output.storage_options={a:{b:hidden-option}}")
    assert {"hidden-in-env", "hidden%2Furl", "hidden/url", "hidden-option"} <= set(find_secrets(given))
    assert "hidden" not in str(strip_credentials(given))


@pytest.mark.parametrize(
    "mistake",
    [
        "output.storage_options=hidden-value",
        "output.storage_options={key:name,secret:hidden-value",
        "output.storage_options.secret=hidden-value",
        "outptu.storage_options={secret:hidden-value}",
        "output.dir s3://name:hidden-value@bucket/out",
    ],
)
def test_a_mistyped_command_is_not_repeated_with_its_credential(mistake, start):
    process = start("stage=status", *mistake.split())
    assert process.wait() == 1
    assert process.stderr.startswith("error: ")
    assert "hidden-value" not in process.stderr

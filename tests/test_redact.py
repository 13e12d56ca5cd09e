import pytest

from envpin.util.redact import holds_credential, redact

SECRET = "Zq81xwHunter2"


@pytest.mark.parametrize(
    "line",
    [
        "HF_TOKEN={}",
        "export AWS_SECRET_ACCESS_KEY='{} more'",
        "WANDB_API_KEY: {}",
        "db_password = {}",
        '{{"access_token": "{}", "x": 1}}',
        "{{'Authorization': 'Bearer {}'}}",
        "authorization: token {}",
        "Proxy-Authorization: Basic {}==",
        "curl -H 'X-Api-Key: {}' https://example.com",
        "PRIVATE-TOKEN: {}",
        "Set-Cookie: session={}; Path=/",
        "sent Bearer {}",
        "twine upload --password {} dist",
        "train.py --hf-token={}",
        "['run', '--api_key', '{}']",
        "docker login -u me -p {}",
        "curl -u me:{} https://example.com",
        "machine example.com login me password {}",
        "https://me:{}@example.com/simple",
        "git+https://{}@example.com/x.git",
        "https://example.com/x?X-Amz-Signature={}&y=1",
        "login(token='{}')",
        "invalid: hf_abcdefghijklmnopqrstu{}",
        "ghp_abcdefghijklmnopqrstuvw{}",
        "sk-proj-abcdefghij{}",
        "-----BEGIN OPENSSH PRIVATE KEY-----\nb3Blbn\n{}\n-----END OPENSSH PRIVATE KEY-----",
    ],
)
def test_a_credential_is_hidden_and_the_next_line_kept(line):
    hidden = redact(line.format(SECRET) + "\nRuntimeError: next")
    assert SECRET not in hidden and hidden.endswith("\nRuntimeError: next")
    assert redact(hidden) == hidden


@pytest.mark.parametrize(
    "line",
    [
        "pip install jwt-token==1.0 keyring>=24 secret~=2.0",
        "pad_token=None, eos_token='</s>', max_tokens=5, bos_token_id=0",
        "KeyError: 'token'",
        "SyntaxError: unexpected token: }",
        "cannot import name 'hf_hub_download_with_retries'",
        "https://example.com/x.whl?token=${TOKEN}",
        "docker run -u 1000:1000 --gpus all",
        "the basic operations passed",
        "sk-video-processing-library",
        "Use --token-file PATH",
        "c10::Token::parse",
    ],
)
def test_other_text_stays(line):
    assert redact(line) == line


def test_the_value_of_a_variable_that_is_named_as_a_secret_is_hidden_in_any_form(monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "a/b+Zq81xw")
    monkeypatch.setenv("DB_PASSWORD", "postgres")
    assert (
        redact("postgres refused a/b+Zq81xw at /a%2Fb%2bZq81xw")
        == "postgres refused ${DEPLOY_TOKEN} at /${DEPLOY_TOKEN}"
    )


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("url = 'https://me:p%40ss@example.com'", True),
        ("https://example.com/x.whl?a=1&private_token=abcdef12", True),
        ("key: hf_abcdefghijklmnopqrstuVWX", True),
        ('"private_key": "-----BEGIN PRIVATE KEY-----\\nMIIEvQ"', True),
        ("https://me:${TOKEN}@example.com ssh://git@example.com https://org@dev.azure.com", False),
        ("f'https://{user}:{password}@host' https://u:<token>@host 'https://%s:%s@host'", False),
        ("password = getpass()\nif text.startswith('-----BEGIN PRIVATE KEY-----'):", False),
        ("hf_hub_download_with_retries(repo)", False),
    ],
)
def test_a_file_is_said_to_hold_a_credential_only_on_a_sure_sign(text, holds):
    assert holds_credential(text) is holds

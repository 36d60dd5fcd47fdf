"""How each provider is connected to, and what its errors mean."""

from __future__ import annotations

import os
import re
from typing import Any

from tuner.errors import needs_package
from tuner.storage.disk import CannotWriteError

_EXTRA = ". Or, for all that buckets need, run this in your clone of tuner: pip install '.[buckets]'"
_CREDENTIALS = {
    "s3": "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or give the machine a role",
    "gs": "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS",
    "az": "Set AZURE_STORAGE_ACCOUNT_NAME, and AZURE_STORAGE_ACCOUNT_KEY or AZURE_USE_AZURE_CLI=true",
}
_BAD_CREDENTIALS = re.compile("InvalidAccessKeyId|SignatureDoesNotMatch|\\w*Token\\w*|AuthenticationFailed")
_ENDPOINTS = {"s3": "AWS_ENDPOINT_URL", "gs": "GOOGLE_BASE_URL", "az": "AZURE_STORAGE_ENDPOINT"}


class BucketError(CannotWriteError):
    """A request failed. If that `is_transient`, the same request may soon succeed."""

    def __init__(self, message: str, is_transient: bool = False) -> None:
        super().__init__(message)
        self.is_transient = is_transient


def no_conditional_writes(location: str) -> BucketError:
    return BucketError(
        f"The server of {location} does not honour conditional writes (If-Match and If-None-Match), so nothing would "
        "keep a second driver out. Use a newer version of it, another bucket, or a folder."
    )


def explained(error: Exception, location: str, verb: str) -> BucketError | None:
    """None if the object is just not there. The library's own text is never passed on: it may quote a token."""
    scheme, text = location[:2], str(error).partition("\n\nDebug source")[0]
    status = int(found[1]) if (found := re.search(r"status code: (\d{3})", text)) else 0
    code = found[1] if (found := re.search(r"<Code>(\w+)</Code>", text)) else ""
    answer, start = f"{status} {code}".strip(), f"Cannot {verb} {location}:"
    if code in ("NoSuchBucket", "ContainerNotFound", "InvalidBucketName"):
        return BucketError(f"{start} there is no bucket {location.split('/')[2]!r}. Create it, or correct its name.")
    if isinstance(error, FileNotFoundError):
        return None
    if status == 501 or type(error).__name__ in ("NotSupportedError", "NotImplementedError"):
        return no_conditional_writes(location)
    if re.search("token request|credential", text.partition("http")[0], re.IGNORECASE):
        return BucketError(f"{start} no credentials were found, or they gave no token. {_CREDENTIALS[scheme]}.", True)
    if status == 401 or _BAD_CREDENTIALS.fullmatch(code):
        return BucketError(f"{start} the credentials were refused ({answer}). {_CREDENTIALS[scheme]}.")
    if code == "RequestTimeTooSkewed":
        return BucketError(f"{start} this machine's clock is too far from the server's. Set it.")
    if status == 403:
        needs = "get and list" if verb == "read" else "get, list, put and delete"
        return BucketError(f"{start} permission denied ({answer}). The credentials must allow {needs} there.")
    if status == 301 or code == "AuthorizationHeaderMalformed" or "incorrectly configured region" in text:
        return BucketError(f"{start} the bucket is in another region. Set AWS_REGION to that.")
    if status:
        is_transient = status >= 500 or status in (408, 409, 429) or code == "RequestTimeout"
        return BucketError(f"{start} the server answered {answer}. Check the server and its quota.", is_transient)
    return BucketError(f"{start} the server does not answer. Check the network, and {_ENDPOINTS[scheme]} if set.", True)


class Connection:
    """Makes obstore's clients, and makes them again when the credentials have been renewed."""

    def __init__(self, scheme: str, bucket: str) -> None:
        self._scheme, self._bucket = scheme, bucket
        self._clients: dict[bool, tuple[dict[str, str], Any]] = {}
        self._aws: tuple[Any, dict[str, str]] | None = None

    def client(self, is_bulk: bool) -> Any:
        """A bulk one is for data of any size. The other gives up soon, so that an outage's end is soon noticed."""
        with needs_package("obstore", _EXTRA):
            from obstore import store
        config = self._aws_config() if self._scheme == "s3" else {}
        if is_bulk not in self._clients or self._clients[is_bulk][0] != config:
            kind: Any = {"s3": store.S3Store, "gs": store.GCSStore, "az": store.AzureStore}[self._scheme]
            limits = {"timeout": "24h", "read_timeout": "120s"} if is_bulk else {"timeout": "10s"}
            # Plain HTTP is used only where the user's own endpoint says so.
            options = {"client_options": {"allow_http": True, **limits}, "retry_config": {"max_retries": 0}}
            try:
                self._clients[is_bulk] = config, kind(self._bucket, **options, **config)
            except Exception:
                raise self._unusable("its settings or credentials are incomplete, or cannot be read") from None
        return self._clients[is_bulk][1]

    def _aws_config(self) -> dict[str, str]:
        """obstore reads the environment, but not `~/.aws`: profiles, SSO and credential processes need botocore."""
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        if endpoint and not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./-]*)?", endpoint):
            raise BucketError("AWS_ENDPOINT_URL must be like https://HOST:PORT, with no credentials. Correct it.")
        if os.environ.get("AWS_SKIP_SIGNATURE", "").lower() == "true":  # a public bucket
            return {}
        has_file = os.path.exists(os.path.expanduser(os.environ.get("AWS_CONFIG_FILE", "~/.aws/config")))
        if not has_file and os.environ.get("AWS_ACCESS_KEY_ID") and os.environ.get("AWS_SECRET_ACCESS_KEY"):
            return {"endpoint": endpoint} if endpoint else {}
        with needs_package("botocore", _EXTRA):
            import botocore.session
        try:
            if self._aws is None:
                session = botocore.session.Session()
                profile = session.get_scoped_config()
                region = os.environ.get("AWS_REGION") or session.get_config_variable("region")
                place = {"region": region, "endpoint": endpoint or profile.get("endpoint_url")}
                self._aws = session.get_credentials(), place
            keys = self._aws[0] and self._aws[0].get_frozen_credentials()
        except Exception as error:
            raise self._unusable(f"its credentials cannot be loaded ({type(error).__name__})") from None
        if not keys:
            self._aws = None
            raise self._unusable("no credentials were found")
        secrets = {"access_key_id": keys.access_key, "secret_access_key": keys.secret_key, "session_token": keys.token}
        return {name: value for name, value in {**self._aws[1], **secrets}.items() if value}

    def _unusable(self, cause: str) -> BucketError:
        where = f"{self._scheme}://{self._bucket} from host {os.uname().nodename}"
        return BucketError(f"Cannot reach {where}: {cause}. {_CREDENTIALS[self._scheme]}.")

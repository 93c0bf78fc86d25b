"""Fetching a benchmark that has an official, open download."""

from pathlib import Path

from fsl_jax.console import note
from fsl_jax.data.readers.archives import require_not_web_page
from fsl_jax.errors import UserError
from fsl_jax.files import cache_folder


def download(url: str, md5: str) -> Path:
    """The file's place in the cache. Only a download with the right checksum ever arrives there."""
    import pooch  # Slow to import, and rarely needed.

    def fetch(url: str, output: str, _: object) -> None:
        note(f"Downloading {url}")
        pooch.HTTPDownloader(progressbar=True)(url, output, None)
        require_not_web_page(Path(output), url)

    try:
        return Path(
            pooch.retrieve(url, f"md5:{md5}", url.rsplit("/", 1)[-1], cache_folder() / "downloads", downloader=fetch)
        )
    except UserError:
        raise
    except (OSError, ValueError) as error:
        cause = "it is truncated or altered, as its checksum is wrong" if "MD5" in str(error) else type(error).__name__
        raise UserError(
            f"Downloading {url} failed ({cause}). Try again, or fetch it yourself and name it with "
            "--config.data.path=PATH (--from PATH in other commands)."
        ) from None

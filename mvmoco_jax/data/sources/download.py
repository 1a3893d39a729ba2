"""Downloads a file once, checks it, and keeps it in the user's cache."""

from pathlib import Path
from typing import Any

import pooch
import requests
from rich.console import Console
from rich.progress import track

from mvmoco_jax.cache import ELSEWHERE, cache_folder
from mvmoco_jax.errors import UserError

_CHUNK = 2**20
_TIMEOUT_SECONDS = (4, 60)  # to connect, and between chunks


def download(url: str, sha256: str) -> Path:
    cached = cache_folder() / url.rpartition("/")[2]
    try:
        pooch.retrieve(url, f"sha256:{sha256}", cached.name, cached.parent, downloader=_stream)
    except requests.HTTPError as error:
        cause = f"the server answered {str(error).partition(' for url')[0]}"
    except requests.RequestException:
        cause = "the connection failed"
    except OSError as error:
        raise UserError(
            f"Cannot keep {cached.name} in {cached.parent} ({error.strerror}). {ELSEWHERE}"
        ) from error
    except ValueError:
        cause = "what arrived has the wrong checksum"
    else:
        return cached
    damaged = " The copy that is there now has the wrong checksum." if cached.exists() else ""
    raise UserError(
        f"Cannot download {cached.name}: {cause}.\n"
        f"Fetch {url} and put it at {cached}, or name it with --config.data.path.{damaged}"
    )


def _stream(url: str, file: str, _: Any) -> None:
    with requests.get(url, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        response.raise_for_status()
        chunks = -(-int(response.headers.get("Content-Length", 0)) // _CHUNK)
        console = Console(stderr=True)
        console.out(f"Downloading {url}", highlight=False)
        with Path(file).open("wb") as out:
            out.writelines(track(response.iter_content(_CHUNK), "", chunks, console=console))

"""Finds the verifier's base model and adapter: in the user's folder, or the defaults, fetched on first use."""

import re
import sys
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from doubtline.connectors.model.adapter import Adapter, read_adapter
from doubtline.connectors.model.models import identity
from doubtline.connectors.model.runtime import Runtime
from doubtline.schemas.errors import DoubtlineError


class HubModel(NamedTuple):
    repository: str
    revision: str
    files: Sequence[str]
    size: str


NLI = HubModel(
    "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli",
    "6f5cf0a2b59cabb106aca4c287eed12e357e90eb",
    ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"),
    "380 MB",
)
MULTILINGUAL = HubModel(
    "MoritzLaurer/mDeBERTa-v3-base-mnli-xnli",
    "8adb042d524ecd5c26d3e3ba0e3fbcf7e2d0864c",
    ("config.json", "tokenizer.json", "model.safetensors"),
    "575 MB",
)
EMBEDDINGS = HubModel(
    "Xenova/all-MiniLM-L6-v2",
    "751bff37182d3f1213fa05d7196b954e230abad9",
    ("tokenizer.json", "onnx/model.onnx"),
    "90 MB",
)
# These are all inside the model's folder, so that one setting finds them.
EMBEDDINGS_FOLDER, MULTILINGUAL_FOLDER, ADAPTER_FILE = "embeddings", "multilingual", "adapter.safetensors"
_SHIPPED_ADAPTERS = Path(__file__).parent / "adapters"
_RETRY_SECONDS = 600  # between attempts to load the multilingual model
_CAUSE_CHARACTERS = 200  # of the hub's error, in our message
_OFFLINE_ADVICE = (
    "run `doubtline models download DIR` on a machine that can reach the hub, copy DIR here, and give --model DIR."
)


class ModelFiles(NamedTuple):
    base: Path
    adapter: Adapter | None


def download(model: HubModel, advice: str) -> Path:
    """Returns the model's folder in the hub's cache, and downloads the files if they are missing."""
    # Imported here, so that a run with its own model never loads an HTTP client.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "IProgress not found")  # in a notebook with no widgets
        from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    paths = [try_to_load_from_cache(model.repository, name, revision=model.revision) for name in model.files]
    if not all(isinstance(path, str) for path in paths):
        hub = re.sub(r"//[^/]*@", "//", constants.ENDPOINT)  # a mirror's address may hold a password
        print(f"Downloading {model.repository} from {hub} ({model.size}, once)", file=sys.stderr)
        try:
            paths = [hf_hub_download(model.repository, name, revision=model.revision) for name in model.files]
        except Exception as error:  # the hub, its HTTP client and the disk each raise their own errors
            cause = _cause(model, error).replace(constants.ENDPOINT, hub)[:_CAUSE_CHARACTERS]
            raise DoubtlineError(f"cannot download {model.repository} from {hub}: {cause}\n{advice}") from error
    return Path(str(paths[0])).parent


def _cause(model: HubModel, error: BaseException) -> str:
    """The client's retries can hide why the hub was not reached, so this asks once more without them."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    try:
        get_hf_file_metadata(hf_hub_url(model.repository, model.files[0], revision=model.revision))
    except Exception as first:
        error = first
    return str(error).partition("\n")[0] or type(error).__name__


def find_model(folder: Path | None) -> ModelFiles:
    """A folder that `doubtline train` wrote may hold only an adapter, which is then for the default model."""
    if folder is None or _is_adapter_only(folder):
        return _with_adapter(download(NLI, f"Run with --fast to check without it. Or {_OFFLINE_ADVICE}"), folder)
    for name in ("config.json", "tokenizer.json"):
        if not (folder / name).is_file():
            raise _unloadable(folder, f"it has no {name}" if folder.is_dir() else "there is no such folder")
    return _with_adapter(folder, folder)


def find_multilingual(folder: Path | None) -> ModelFiles | None:
    """None if the user's model folder has no multilingual model. Such a user may be offline, so none is fetched."""
    own = folder and folder / MULTILINGUAL_FOLDER
    if own and (own / "config.json").is_file():
        return _with_adapter(own, own)
    if folder is None or _is_adapter_only(folder):
        return _with_adapter(download(MULTILINGUAL, f"To check other languages than English, {_OFFLINE_ADVICE}"), own)
    return None


def _is_adapter_only(folder: Path) -> bool:
    has_adapter = any((each / ADAPTER_FILE).is_file() for each in (folder, folder / MULTILINGUAL_FOLDER))
    return has_adapter and not (folder / "config.json").exists()


def _with_adapter(base: Path, folder: Path | None) -> ModelFiles:
    """The folder's own adapter, or else the shipped one that was trained on this base, if there is one."""
    weights = base / "model.safetensors"
    digest = identity(weights) if weights.is_file() else None
    if folder and (folder / ADAPTER_FILE).is_file():
        if (own := read_adapter(folder / ADAPTER_FILE)).base != digest:
            raise _unloadable(folder, f"its {ADAPTER_FILE} was trained on another base model")
        return ModelFiles(base, own)
    shipped = map(read_adapter, sorted(_SHIPPED_ADAPTERS.glob("*.safetensors")))
    return ModelFiles(base, next((each for each in shipped if each.base == digest), None))


def _unloadable(folder: Path, cause: object) -> DoubtlineError:
    return DoubtlineError(f"cannot load the model in {folder}: {cause}\nRun with --fast to check without one.")


def _start(files: ModelFiles, exact: bool, multilingual: Callable[[], Runtime | None] = lambda: None) -> Runtime:
    try:
        runtime = Runtime(files.base, files.adapter, exact, multilingual)
        runtime.read([("It rains.", "It is dry.")])  # a model that cannot run should fail now, not in every check
    except Exception as error:  # ONNX Runtime, tokenizers and safetensors share no base class
        raise _unloadable(files.base, error) from error
    return runtime


class _Multilingual:
    """Loads on first use, so that users who check only English need neither the download nor the memory."""

    def __init__(self, folder: Path | None, exact: bool) -> None:
        self._folder, self._exact = folder, exact
        self._runtime: Runtime | None = None
        self._retry_at, self._has_failed, self._lock = 0.0, False, threading.Lock()

    def __call__(self) -> Runtime | None:
        with self._lock:
            if self._runtime is None and time.monotonic() >= self._retry_at:
                try:
                    files = find_multilingual(self._folder)
                    self._runtime, self._has_failed = files and _start(files, self._exact), False
                except (DoubtlineError, OSError) as error:  # English must still be checked
                    print(error, file=sys.stderr)
                    self._has_failed = True
                self._retry_at = time.monotonic() + _RETRY_SECONDS
            if self._has_failed:
                raise DoubtlineError("the multilingual model could not be loaded")
            return self._runtime


def load_model(folder: Path | None = None, exact: bool = False) -> Runtime:
    runtime = _start(find_model(folder), exact, _Multilingual(folder, exact))
    for name in ("model.safetensors", ADAPTER_FILE) if folder else ():  # verdicts depend on these too
        if folder and (file := folder / MULTILINGUAL_FOLDER / name).is_file():
            runtime.identity += f"/{identity(file)}"
    return runtime

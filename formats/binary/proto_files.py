"""From a .proto file and its imports to descriptors."""

import base64
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

from google.protobuf.descriptor import Descriptor, FileDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

from tailrace.core.errors import Transient

_COMPILE_SECONDS = 60
_LONGEST_NAME = 255
_META = "confluent/meta.proto"
_OPTION_TARGETS = {
    "File": "file",
    "Message": "message",
    "Field": "field",
    "Enum": "enum",
    "EnumValue": "enum_value",
}
_CONFLUENT = {
    _META: """syntax = "proto3"; package confluent; import "google/protobuf/descriptor.proto";
        message Rule { string name = 1; string doc = 2; string expr = 3; string sql = 4; }
        message Meta {
            string doc = 1; map<string, string> params = 2;
            repeated string tags = 3; repeated Rule rules = 4;
        }"""
    + "".join(
        f"extend google.protobuf.{target}Options {{ Meta {option}_meta = 1088; }}"
        for target, option in _OPTION_TARGETS.items()
    ),
    "confluent/type/decimal.proto": """syntax = "proto3"; package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }""",
    # Where confluent-kafka for Python has also kept it.
    "confluent/types/decimal.proto": """syntax = "proto3";
        import public "confluent/type/decimal.proto";""",
    "confluent/type/variant.proto": """syntax = "proto3"; package confluent.type;
        message Variant { bytes metadata = 1; bytes value = 2; }""",
}

_BASE64 = re.compile(r"[A-Za-z0-9+/]+={0,2}")
_RELATIVE_PATH = re.compile(r"(?!.*(^|/)\.{0,2}(/|$))[^\\\x00-\x1f]+")
_MAP_ENTRY_OPTION = re.compile(r"\boption\s+map_entry\s*=\s*true\s*;")
_META_OPTION = re.compile(r"\(\s*\.?confluent\.\w+_meta\s*\)")
_META_IMPORT = re.compile(r"""\bimport\s+(public\s+)?["']confluent/meta\.proto["']""")


@dataclass(frozen=True)
class ProtoFile:
    descriptor: FileDescriptor
    #: Whether it came as text, in which the entry types of maps do not appear.
    from_text: bool

    def messages(self, outer: Descriptor | None = None) -> list[Descriptor]:
        """The messages at the top or in another, as Confluent's message indexes count them."""
        if outer is None:
            return list(self.descriptor.message_types_by_name.values())
        return [m for m in outer.nested_types if not (self.from_text and m.GetOptions().map_entry)]


def load(source: str, imports: Mapping[str, str]) -> ProtoFile:
    """Each file is .proto text, or a FileDescriptorProto in base64. Raises `ValueError`."""
    root = "schema.proto"
    while root in imports:
        root = f"_{root}"
    files, texts = dict(_google()), dict(_CONFLUENT)
    for name, given in {**imports, root: source}.items():
        files.pop(name, None)
        texts.pop(name, None)
        if _BASE64.fullmatch(given.strip()):
            files[name] = _deserialize(name, given)
        else:
            texts[name] = _for_protoc(given)
    wanted = {root, *imports, *(name for file in files.values() for name in file.dependency)}
    if inputs := sorted(wanted & texts.keys()):
        files |= {file.name: file for file in _compile(texts, inputs, files)}
    pool = DescriptorPool()
    try:
        _add(pool, root, files, set())
    except (TypeError, RecursionError) as error:
        raise ValueError(f"not a Protobuf schema: {error}") from None
    return ProtoFile(pool.FindFileByName(root), root in texts)


@cache
def _google() -> dict[str, FileDescriptorProto]:
    descriptors = (
        import_module(f"{package}.{module.name}").DESCRIPTOR
        for package in ("google.protobuf", "google.type")
        for module in iter_modules(import_module(package).__path__)
        if module.name.endswith("_pb2")
    )
    return {each.name: FileDescriptorProto.FromString(each.serialized_pb) for each in descriptors}


def _deserialize(name: str, text: str) -> FileDescriptorProto:
    try:
        file = FileDescriptorProto.FromString(base64.b64decode(text))
    except (ValueError, DecodeError):
        raise ValueError(f"{name} is neither .proto text nor a FileDescriptorProto") from None
    file.name = name
    return file


def _for_protoc(text: str) -> str:
    """Confluent writes maps' entry types out, and uses its options without importing them."""
    text = _MAP_ENTRY_OPTION.sub("", text)
    if _META_OPTION.search(text) and not _META_IMPORT.search(text):
        text += f'\nimport "{_META}";'
    return text


def _compile(
    texts: Mapping[str, str], inputs: list[str], compiled: Mapping[str, FileDescriptorProto]
) -> list[FileDescriptorProto]:
    """protoc runs as a process, since it reports errors only on stderr.

    It follows no import that is absolute or has `..` in it, so it stays in its folder.
    """
    for name in texts:
        is_folder = any(other.startswith(f"{name}/") for other in texts)
        if is_folder or len(name.encode()) > _LONGEST_NAME or not _RELATIVE_PATH.fullmatch(name):
            raise ValueError(f"the import {name!r} is not a plain relative path")
    try:
        with tempfile.TemporaryDirectory(prefix="tailrace-") as scratch:
            folder, known, out = (Path(scratch, name) for name in ("texts", "known", "out"))
            for name, text in texts.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(text.encode())
            known.write_bytes(FileDescriptorSet(file=compiled.values()).SerializeToString())
            command = [sys.executable, "-P", "-m", "grpc_tools.protoc", f"--proto_path={folder}"]
            command += [f"--descriptor_set_in={known}", f"--descriptor_set_out={out}"]
            command += ["--include_imports", *(str(folder / name) for name in inputs)]
            done = subprocess.run(command, capture_output=True, timeout=_COMPILE_SECONDS)
            if not done.returncode:
                return list(FileDescriptorSet.FromString(out.read_bytes()).file)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Transient(f"protoc could not be run: {error}") from None
    complaints = done.stderr.decode(errors="replace").replace(f"{folder}/", "").splitlines()
    errors = [line for line in complaints if "warning:" not in line.lower()]
    if -done.returncode in (signal.SIGABRT, signal.SIGSEGV):
        raise ValueError("protoc crashes on this schema")
    if done.returncode < 0 or not any(name in line for line in errors for name in texts):
        raise Transient(f"protoc ended with status {done.returncode}: {' '.join(errors[-1:])}")
    raise ValueError(f"not a Protobuf schema: {' '.join(errors[:3])[:500]}")


def _add(
    pool: DescriptorPool, name: str, files: Mapping[str, FileDescriptorProto], added: set[str]
) -> None:
    if name not in files:
        raise ValueError(f"the import {name} is not among the schema's references")
    if name not in added:
        added.add(name)
        for dependency in files[name].dependency:
            _add(pool, dependency, files, added)
        pool.AddSerializedFile(files[name].SerializeToString())

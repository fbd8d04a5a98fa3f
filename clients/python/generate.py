"""Writes src/quantd/messages.py and src/quantd/_operations.py from proto/. Needs protoc, protobuf and ruff.

The files are committed, so that installing the package needs none of those. A test keeps them current.
"""

import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorSet

HERE = Path(__file__).resolve().parent
PROTO = HERE.parents[1] / "proto"
HEAD = "# Written by clients/python/generate.py from proto/. Do not edit.\n"
SCALARS = {
    Field.TYPE_DOUBLE: ("float", "0.0"),
    Field.TYPE_FLOAT: ("float", "0.0"),
    Field.TYPE_BOOL: ("bool", "False"),
    Field.TYPE_STRING: ("str", '""'),
    Field.TYPE_BYTES: ("bytes", 'b""'),
} | dict.fromkeys([Field.TYPE_INT32, Field.TYPE_INT64, Field.TYPE_UINT32, Field.TYPE_UINT64], ("int", "0"))
SUBJECTS = ("calibration", "model")  # the first of these that a request has is its method's first argument


class Schema:
    def __init__(self) -> None:
        with tempfile.NamedTemporaryFile() as file:
            flags = [f"-I{PROTO}", "--include_imports", "--include_source_info", f"-o{file.name}"]
            subprocess.run(["protoc", *flags, "quantd/v1/quantd.proto"], check=True)
            files = FileDescriptorSet.FromString(file.read()).file
        self.methods = files[-1].service[0].method
        self.messages: dict[str, Any] = {}
        self.comments: dict[str, str] = {}  # by "Message" or "Message.field"
        for source in files:
            places = source.source_code_info.location
            comments = {tuple(place.path): " ".join(place.leading_comments.split()) for place in places}
            for index, message in enumerate(source.message_type):
                self.add(message, (4, index), comments)

    def add(self, message: Any, path: tuple[int, ...], comments: dict[tuple[int, ...], str]) -> None:
        """`path` is the message's place in its file, as field numbers and indexes of descriptor.proto."""
        if message.name in self.messages:
            sys.exit(f"two messages are named {message.name}")
        self.messages[message.name] = message
        self.comments[message.name] = comments[path]
        for index, field in enumerate(message.field):
            self.comments[f"{message.name}.{field.name}"] = comments[(*path, 2, index)]
        for index, nested in enumerate(message.nested_type):
            self.add(nested, (*path, 3, index), comments)

    def request(self, method: Any) -> Any:
        return self.messages[short(method.input_type)]

    def has_tensors(self, name: str) -> bool:
        """Tensors travel as a file, not in a message."""
        return any(short(field.type_name) == "Tensor" for field in self.messages[name].field)

    def public_names(self) -> list[str]:
        """The replies, and the messages that they and the requests hold."""
        names = [short(method.output_type) for method in self.methods]
        names += [short(field.type_name) for method in self.methods for field in self.request(method).field]
        found: set[str] = set()
        while names:
            name = names.pop()
            if name and name != "Tensor" and name not in found and not self.has_tensors(name):
                found.add(name)
                names += [short(field.type_name) for field in self.messages[name].field]
        return sorted(found)

    def docstring(self, message: Any, indent: int, first: str = "") -> str:
        notes = [(field.name, self.comments[f"{message.name}.{field.name}"]) for field in message.field]
        notes = [(name, note) for name, note in notes if note]
        lead = f"{first} {self.comments[message.name]}".strip()
        lines = [*textwrap.wrap(lead, 96), ""] if lead else []
        hanging = "    " if lead or len(notes) > 1 else ""  # ruff would take it from a lone note
        for name, note in notes:
            lines += textwrap.wrap(f"{name}: {note}", 96, subsequent_indent=hanging)
        text = "\n".join(lines).strip().replace("\\", "\\\\")
        end = "\n" if "\n" in text or text.endswith('"') else ""
        return textwrap.indent(f'"""{text}{end}"""\n', " " * indent) if text else ""


def short(type_name: str) -> str:
    return type_name.rpartition(".")[2]


def snake_case(name: str) -> str:
    return "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in name)[1:]


def attribute(field: Any) -> str:
    kind, default = SCALARS[field.type] if not field.type_name else (short(field.type_name), "None")
    if field.label == Field.LABEL_REPEATED:
        return f"{field.name}: list[{kind}] = field(default_factory=list)"
    if field.type_name or field.HasField("oneof_index"):
        return f"{field.name}: {kind} | None = None"
    return f"{field.name}: {kind} = {default}"


def argument_type(field: Any) -> str:
    kind = f"messages.{short(field.type_name)} | Fields" if field.type_name else SCALARS[field.type][0]
    return f"Iterable[{kind}]" if field.label == Field.LABEL_REPEATED else kind


def write_messages(schema: Schema) -> Iterator[str]:
    yield '"""The messages of the service, as proto/ defines them."""\n\nfrom __future__ import annotations\n'
    yield f"from dataclasses import dataclass, field\n\n__all__ = {schema.public_names()}\n"
    for name in schema.public_names():
        message = schema.messages[name]
        body = "".join(f"    {attribute(field)}\n" for field in message.field)
        yield f"@dataclass\nclass {name}:\n{schema.docstring(message, 4) + body or '    pass'}\n"


def write_options(schema: Schema, request: Any) -> str:
    fields = [field for field in request.field if field.name not in ("tensors", "calibration")]
    body = "".join(f"    {field.name}: {argument_type(field)} | None\n" for field in fields)
    name = request.name.replace("Request", "Options")
    return f"class {name}(TypedDict, total=False):\n{schema.docstring(request, 4)}{body}\n"


def write_method(schema: Schema, method: Any) -> str:
    request, reply = schema.request(method), f"messages.{short(method.output_type)}"
    fields = {field.name: field for field in request.field}
    subject = [name for name in SUBJECTS if name in fields][:1]
    rest = [
        f"{name}: {argument_type(each)} | None = None" for name, each in fields.items() if name not in subject
    ]
    arguments = ["self", *(f"{name}: str" for name in subject), *rest[:1], *["*"][: len(rest) > 1], *rest[1:]]
    given = ", ".join(f"{name}={name}" for name in fields)
    return (
        f"    def {snake_case(method.name)}({', '.join(arguments)}) -> {reply}:\n"
        + schema.docstring(request, 8, f"Calls {method.name}.")
        + f'        return self._call("{method.name}", {reply}, {given})\n'
    )


def write_operations(schema: Schema) -> Iterator[str]:
    yield textwrap.dedent('''
        """A method for each operation that takes a message, and the options of those that take tensors."""

        import abc
        from collections.abc import Iterable, Mapping
        from typing import Any, TypedDict, TypeVar

        from quantd import messages

        Fields = Mapping[str, Any]  # a message as in JSON
        Reply = TypeVar("Reply")
    ''').lstrip()
    with_tensors = [method for method in schema.methods if schema.has_tensors(short(method.input_type))]
    for name in sorted({short(method.input_type) for method in with_tensors}):
        yield write_options(schema, schema.messages[name])
    yield "class Operations(abc.ABC):\n    @abc.abstractmethod"
    yield "    def _call(self, operation: str, reply: type[Reply], /, **fields: object) -> Reply: ...\n"
    yield from (write_method(schema, method) for method in schema.methods if method not in with_tensors)


def generate() -> dict[Path, str]:
    schema = Schema()
    files = {"messages.py": write_messages(schema), "_operations.py": write_operations(schema)}
    return {HERE / "src/quantd" / name: HEAD + "\n".join(parts) for name, parts in files.items()}


if __name__ == "__main__":
    for target, content in generate().items():
        target.write_text(content)
        subprocess.run([sys.executable, "-m", "ruff", "format", "--quiet", target], check=True)

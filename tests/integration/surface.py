"""The public names and messages of this version, in the form in which tests/frozen keeps them."""

import re
import subprocess

from cluster import ROOT
from google.protobuf import descriptor_pb2, message_factory, text_format
from google.protobuf.descriptor import FieldDescriptor


def output(*command):
    return subprocess.check_output(command, cwd=ROOT, text=True)


def symbols(build):
    table = output("nm", "-D", "--defined-only", "-j", build / "src/client/libkvyard.so")
    return {name.partition("@")[0] for name in table.split() if name.startswith("kvy_")}


def declarations():
    """Each one of the header, with its spacing and comments removed."""
    text = re.sub(r"/\*.*?\*/", "", (ROOT / "include/kvyard/kvyard.h").read_text(), flags=re.S)
    forms = [
        r"#define KVY_\w+ [^\n]+",
        r"KVY_\w+ = \d+",
        r"typedef struct \w+ {.*?} \w+",
        r"^(?:KVY_API|typedef int)[^;]+",
    ]
    found = re.findall("|".join(forms), text, flags=re.S | re.M)
    return {" ".join(each.split()) for each in found}


def commands(build):
    names = set()
    for command in re.findall(r"^  (\S+(?: \S+)*)  +\S", output(build / "kvyard", "--help"), re.M):
        usage = output(build / "kvyard", *command.split(), "--help")
        names |= {f"{command} {flag}" for flag in re.findall(r"^  (--\S+)", usage, re.M)}
        names |= set(re.findall(r"\[(KVYARD_\w+)", usage))
    return names


def routes():
    table = (ROOT / "src/frontend/routes.c").read_text()
    return {" ".join(route) for route in re.findall(r'{"(GET|POST)", "(\S+)"', table)}


def metrics():
    table = (ROOT / "src/metrics/table.h").read_text()
    found = re.findall(r"X\((\w+), \w+, ([A-Z]+)", table)
    return {f"kvyard_{name} {kind.lower()}" for name, kind in found}


def message_types():
    files = [path.name for path in (ROOT / "proto").glob("*.proto")]
    described = subprocess.check_output(["protoc-c", "-o/dev/stdout", *files], cwd=ROOT / "proto")
    return message_factory.GetMessages(descriptor_pb2.FileDescriptorSet.FromString(described).file)


def enumerators():
    holders = set()
    for kind in message_types().values():
        holders |= {*kind.DESCRIPTOR.enum_types, *kind.DESCRIPTOR.file.enum_types_by_name.values()}
    return {f"{e.full_name}.{value.name} = {value.number}" for e in holders for value in e.values}


def lists(build):
    return {
        "symbols": symbols(build),
        "declarations": declarations(),
        "commands": commands(build),
        "routes": routes(),
        "metrics": metrics(),
        "enumerators": enumerators(),
    }


def fill(message):
    """Gives each field a value that tells it from the others, and needs its type's whole width."""
    for field in message.DESCRIPTOR.fields:
        slot = getattr(message, field.name)
        if field.message_type:
            fill(slot.add() if field.is_repeated else slot)
            continue
        value = {
            FieldDescriptor.CPPTYPE_STRING: field.name.encode(),
            FieldDescriptor.CPPTYPE_BOOL: True,
            FieldDescriptor.CPPTYPE_ENUM: 1,
            FieldDescriptor.CPPTYPE_UINT64: (1 << 40) + field.number,
            FieldDescriptor.CPPTYPE_INT64: -(1 << 40) - field.number,
        }.get(field.cpp_type, field.number)
        slot.append(value) if field.is_repeated else setattr(message, field.name, value)
    return message


def spell(message):
    return text_format.MessageToString(message, as_one_line=True)

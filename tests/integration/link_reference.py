"""docs/link.md in Python, sharing no code with the C that it checks."""

import hashlib
import socket
import struct

LOGICAL = ["tenant", "domain", "model", "config", "tokenizer", "adapter", "extra"]
LAYOUT = ["abi", "dtype", "quant", "shard", "rope", "block_tokens"]
HELLO = b"\x01KVY\0\0\0\0"
SCOPE, PEER, GET, PUT, DATA, COMMIT, OWNER, RESULT, BLOCK = 1, 2, 4, 8, 10, 11, 64, 65, 66


def tagged_hash(label, fields):
    fields = [(0, f"kvyard/1/{label}".encode()), *fields]
    return hashlib.sha256(
        b"".join(struct.pack("<BI", tag, len(value)) + value for tag, value in fields)
    ).digest()


def ids(tokens):
    return struct.pack(f"<{len(tokens)}I", *tokens)


def prefix_of(tokens, parent=b""):
    return tagged_hash("prefix", [(32, parent), (33, ids(tokens))])


def key_of(identity, prefix):
    values = [identity.get(name, "").encode() for name in LOGICAL]
    return tagged_hash("key", [(34, tagged_hash("logical", enumerate(values, 1))), (35, prefix)])


def layout_of(identity):
    return tagged_hash("layout", enumerate((identity.get(n, "").encode() for n in LAYOUT), 16))


def crc_step(crc):
    for _ in range(8):
        crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc


CRC_STEPS = [crc_step(byte) for byte in range(256)]


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = crc >> 8 ^ CRC_STEPS[crc & 0xFF ^ byte]
    return crc ^ 0xFFFFFFFF


def checksum_of(identity, prefix, payload):
    return crc32c(key_of(identity, prefix) + layout_of(identity) + payload)


def skv1(tokens):
    return b"SKV1" + struct.pack("<HI", 1, len(tokens)) + ids(tokens)


def dial(url):
    host, port = url.removeprefix("tcp://").rsplit(":", 1)
    return socket.create_connection((host, int(port)), timeout=60)


class Link:
    def __init__(self, place, key, identity):
        """The place is a URL, or a socket that is connected."""
        self.greet(dial(place) if isinstance(place, str) else place)
        texts = [key, *(identity.get(name, "") for name in LOGICAL + LAYOUT)]
        self.send(SCOPE, b"".join(text.encode() + b"\0" for text in texts))
        self.identity = identity | {"tenant": self.receive(OWNER).split(b"\0")[0].decode()}

    def greet(self, connection):
        self.socket, self.input = connection, connection.makefile("rb")
        self.sent = self.received = 0
        self.socket.sendall(HELLO)
        assert self.input.read(8) == HELLO

    def close(self):
        self.input.close()
        self.socket.close()

    def send(self, kind, body, payload=b""):
        rest = struct.pack("<IIHH", self.sent, len(body), kind, 0) + body
        self.socket.sendall(struct.pack("<I", crc32c(rest)) + rest + payload)
        self.sent += 1

    def receive(self, expected):
        header = self.input.read(16)
        checksum, sequence, size, kind, status = struct.unpack("<IIIHH", header)
        body = self.input.read(size)
        assert (checksum, sequence) == (crc32c(header[4:] + body), self.received)
        assert (kind, status) == (expected, 0)
        self.received += 1
        return body

    def request(self, kind, prefix, size):
        self.send(kind, struct.pack("<III32s32sQI", 60000, 0, 0, b"", prefix, 0, size))

    def put(self, prefix, payload):
        self.request(PUT, prefix, len(payload))
        self.send(DATA, struct.pack("<I", len(payload)), payload)
        self.send(COMMIT, struct.pack("<I", checksum_of(self.identity, prefix, payload)))
        return struct.unpack("<QI", self.receive(RESULT))[0]

    def get(self, prefix):
        self.request(GET, prefix, 1 << 20)
        _, size, checksum = struct.unpack("<QII", self.receive(BLOCK))
        payload = self.input.read(size)
        assert checksum == checksum_of(self.identity, prefix, payload)
        return payload


class Peer(Link):
    """A member that asks for the blocks of a tenant, as a table of tenants describes it."""

    def __init__(self, connection, tenant, identity):
        self.greet(connection)
        self.identity = identity | {"tenant": tenant.name}
        epoch = struct.pack("<Q", tenant.epoch)
        self.send(PEER, tenant.id + epoch + tenant.peer_key + layout_of(identity))
        self.admitted = self.answer() == (OWNER, 0)

    def answer(self):
        size, kind, status = struct.unpack("<8xIHH", self.input.read(16))
        self.body = self.input.read(size)
        return kind, status

    def pull(self, prefix):
        """The payload, or None for a refusal."""
        self.request(GET, key_of(self.identity, prefix), 1 << 20)
        if self.answer() != (BLOCK, 0):
            return None
        return self.input.read(struct.unpack("<8xI4x", self.body)[0])

"""A process of a release that shares the table of leases in format 1: tenant.py TABLE DEVICE CARD.

It books 1 GiB of the card, with an extra that no release knows, and holds that until its input ends.
It then prints whether its entry is still in the table, byte for byte.
"""
import fcntl, os, struct, sys


def number(value):
    return bytes([value & 127 | 128]) + number(value >> 7) if value > 127 else bytes([value])


def text(value):
    return number(len(value)) + value.encode()


def claim(resource, amount, capacity):
    return text(resource) + number(amount) + number(capacity)


path, device, card = sys.argv[1:]
TICKET, BELLS, FIELDS = 77, 128 * 4, struct.Struct("=4Q")
entry = b"".join([
    number(TICKET), number(os.getpid()), text("elder"),
    number(1), number(0),  # since: seconds, nanoseconds
    b"\1\0",  # background, not nested
    number(1), claim("named:user:licence", 2, 3),
    number(1), text(device), number(2), claim(f"share:{card}", 1, 1 << 32), claim(f"memory:{card}", 1 << 30, 2 << 30),
    number(1), b"\1",  # one offer is needed, and it is held
    number(1), text("colour"), text("red"),
])
table = os.open(path, os.O_RDWR)
fcntl.lockf(table, fcntl.LOCK_EX, 1, TICKET)
body = number(1) + entry
os.pwrite(table, bytes(BELLS) + FIELDS.pack(0, TICKET, BELLS + FIELDS.size, len(body)) + body, 0)
print(flush=True)
sys.stdin.read()
_swept, _last_ticket, offset, length = FIELDS.unpack(os.pread(table, FIELDS.size, BELLS))
print(os.pread(table, length, offset) == body)

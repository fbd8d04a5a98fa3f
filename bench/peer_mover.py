"""A socket that only moves the bytes: it drops each body, then answers from memory.

The reply has a quarter as many bytes, or as many as the path says: /1024.

Usage: peer_mover.py PORT SOCKET_PATH
"""

import contextlib
import functools
import socket
import sys
import threading

from servers import read_head

PIECE = 64 << 10  # stays in the cache


@functools.lru_cache(4)
def reply_of(length: int) -> bytes:
    return b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % length + b"\1" * length


def answer(connection: socket.socket) -> None:
    piece = bytearray(PIECE)
    with connection, contextlib.suppress(ConnectionError):
        while True:
            head, length, start = read_head(connection)
            left = length - len(start)
            while left and (count := connection.recv_into(piece)):
                left -= count
            asked = head.split()[1][1:]
            connection.sendall(reply_of(int(asked) if asked.isdigit() else length // 4))


def accept(listener: socket.socket) -> None:
    while True:
        threading.Thread(target=answer, args=[listener.accept()[0]]).start()


if __name__ == "__main__":
    threading.Thread(target=accept, args=[socket.create_server(sys.argv[2], family=socket.AF_UNIX)]).start()
    tcp = socket.create_server(("127.0.0.1", int(sys.argv[1])))
    tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    accept(tcp)

"""Socket calls under `verbena run --rsockets`, made as Python's own library makes them."""

import ctypes
import fcntl
import os
import select
import selectors
import socket
import stat
import struct
import sys
import tempfile
import termios
import threading
import time
import unittest
from concurrent.futures import ThreadPoolExecutor

ADDRESS = os.environ["VB_ADDRESS"]


def hub_wakeups() -> int:
    with open(f"/proc/{os.environ['VB_HUB_PID']}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("voluntary"))


class Sockets(unittest.TestCase):
    def setUp(self) -> None:
        self.pool = self.enterContext(ThreadPoolExecutor())
        self.listener = self.enterContext(socket.create_server((ADDRESS, 0)))
        self.name = self.listener.getsockname()

    def pair(self) -> tuple[socket.socket, socket.socket]:
        client = self.pool.submit(socket.create_connection, self.name)
        server = self.enterContext(self.listener.accept()[0])
        greeting = self.pool.submit(server.recv, 1)
        self.enterContext(client.result()).sendall(b"!")
        self.assertEqual(greeting.result(), b"!")
        return client.result(), server

    def test_a_stream_arrives_whole_and_not_by_tcp(self) -> None:
        client, server = self.pair()
        with open("/proc/net/tcp") as table:
            inodes = [line.split()[9] for line in table]
        self.assertNotIn(str(os.fstat(client.fileno()).st_ino), inodes)
        data = os.urandom(3_000_001)
        received = self.pool.submit(server.makefile("rb").read)
        client.sendall(data)
        client.shutdown(socket.SHUT_WR)
        self.assertEqual(received.result(), data)

    def test_sendfile_sends_the_part_asked_for(self) -> None:
        client, server = self.pair()
        data = os.urandom(400_000)
        received = self.pool.submit(server.recv, 300_000, socket.MSG_WAITALL)
        with tempfile.TemporaryFile(buffering=0) as file:
            file.write(data)
            self.assertEqual(os.sendfile(client.fileno(), file.fileno(), 77, 300_000), 300_000)
        self.assertEqual(received.result(), data[77:300_077])

    def test_every_selector_times_out_and_wakes(self) -> None:
        client, server = self.pair()
        for kind in selectors.SelectSelector, selectors.PollSelector, selectors.EpollSelector:
            with self.subTest(kind), kind() as selector:
                reader, writer = map(self.enterContext, socket.socketpair())
                selector.register(server, selectors.EVENT_READ)
                selector.register(reader, selectors.EVENT_READ)
                for source, sink in (client, server), (writer, reader):
                    started = time.monotonic()
                    self.assertEqual(selector.select(0.05), [])
                    self.assertGreaterEqual(time.monotonic() - started, 0.05)
                    threading.Timer(0.02, source.send, [b"x"]).start()
                    self.assertEqual([key.fileobj for key, _ in selector.select()], [sink])
                    self.assertEqual(sink.recv(9), b"x")

    def test_epoll_sees_a_socket_added_while_it_waits_and_only_once(self) -> None:
        client, _ = self.pair()
        with select.epoll() as epoll:
            events = self.pool.submit(epoll.poll)
            time.sleep(0.02)
            epoll.register(client, select.EPOLLOUT | select.EPOLLONESHOT)
            self.assertEqual(events.result(), [(client.fileno(), select.EPOLLOUT)])
            self.assertEqual(epoll.poll(0), [])
            self.assertRaises(FileExistsError, epoll.register, client)
            epoll.modify(client, select.EPOLLOUT)
            self.assertEqual(len(epoll.poll(0)), 1)
            client.close()
            self.assertEqual(epoll.poll(0), [])

    def test_epoll_pwait2_sees_a_socket(self) -> None:
        client, server = self.pair()
        wait, event = ctypes.CDLL(None).epoll_pwait2, ctypes.create_string_buffer(16)
        with select.epoll() as poller:
            poller.register(server, select.EPOLLIN)
            self.assertEqual(wait(poller.fileno(), event, 1, struct.pack("ll", 0, 1000), None), 0)
            client.sendall(b"x")
            self.assertEqual(wait(poller.fileno(), event, 1, struct.pack("ll", 20, 0), None), 1)

    def test_closing_under_a_poll_ends_it(self) -> None:
        client, _ = self.pair()
        poll = select.poll()
        poll.register(client, select.POLLIN)
        events = self.pool.submit(poll.poll)
        time.sleep(0.02)
        client.close()
        self.assertEqual(len(events.result()), 1)

    def test_unread_bytes_are_counted_and_peeked(self) -> None:
        client, server = self.pair()
        server.setblocking(False)
        self.assertRaises(BlockingIOError, server.recv, 1)
        client.sendall(b"hello")
        select.select([server], [], [])
        self.assertEqual(fcntl.ioctl(server, termios.FIONREAD, bytes(4)), struct.pack("i", 5))
        self.assertEqual(server.recvmsg(9, 64, socket.MSG_PEEK)[:2], (b"hello", []))
        self.assertEqual(server.recv(9), b"hello")

    def test_a_copy_outlives_the_original(self) -> None:
        client, server = self.pair()
        with client.dup() as copy:
            client.close()
            copy.sendall(b"copy")
            self.assertEqual(server.recv(9), b"copy")
        self.assertEqual(server.recv(9), b"")

    def test_it_looks_like_a_tcp_socket(self) -> None:
        client, _ = self.pair()
        self.assertTrue(stat.S_ISSOCK(os.fstat(client.fileno()).st_mode))
        self.assertFalse(client.get_inheritable())
        self.assertEqual(client.getsockopt(socket.SOL_SOCKET, socket.SO_TYPE), socket.SOCK_STREAM)
        client.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, 16)
        self.assertEqual(client.getsockopt(socket.IPPROTO_IP, socket.IP_TOS), 16)

    def test_a_receive_times_out(self) -> None:
        client, server = self.pair()
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 0, 20000))
        self.assertRaises(BlockingIOError, client.recv, 1)
        server.sendall(b"late")
        select.select([client], [], [])
        self.assertEqual(client.recv(9), b"late")

    def test_a_mapped_address_reaches_an_ipv4_listener(self) -> None:
        with socket.socket(socket.AF_INET6) as client:
            connected = self.pool.submit(client.connect, ("::ffff:" + ADDRESS, self.name[1]))
            with self.listener.accept()[0] as server:
                received = self.pool.submit(server.recv, 9)
                connected.result()
                client.sendall(b"six")
                self.assertEqual(received.result(), b"six")

    def test_exit_without_close_delivers_and_ends_the_stream(self) -> None:
        script = (
            f"import ctypes, socket; s = socket.create_connection({self.name});"
            "s.sendall(bytes(99999)); ctypes.CDLL(None).exit(0)"
        )
        child = os.posix_spawn(sys.executable, [sys.executable, "-c", script], os.environ)
        with self.listener.accept()[0] as server:
            self.assertEqual(server.makefile("rb").read(), bytes(99999))
        self.assertEqual(os.waitpid(child, 0)[1], 0)

    def test_waking_many_connections_leaves_the_hub_alone(self) -> None:
        script = (
            f"import socket; peers = [socket.create_connection({self.name}) for _ in range(40)]\n"
            "while all(peer.send(peer.recv(1)) for peer in peers): pass"
        )
        child = os.posix_spawn(sys.executable, [sys.executable, "-c", script], os.environ)
        peers = []
        for _ in range(40):
            peers.append(self.enterContext(self.listener.accept()[0]))
            peers[-1].send(b"x")
        before = hub_wakeups()
        for peer in peers * 25:
            self.assertEqual(peer.recv(1), b"x")
            peer.send(b"x")
        self.assertLess(hub_wakeups() - before, 300)
        for peer in peers:
            peer.recv(1)
            peer.close()
        self.assertEqual(os.waitpid(child, 0)[1], 0)

    def test_many_connections_close_in_the_order_of_their_making(self) -> None:
        pairs = [self.pair() for _ in range(12)]
        for client, server in pairs:
            client.close()
            self.assertEqual(server.recv(1), b"")
            server.close()

    def test_many_listeners_each_accept(self) -> None:
        listeners = [self.enterContext(socket.create_server((ADDRESS, 0))) for _ in range(12)]
        for listener in listeners:
            self.listener, self.name = listener, listener.getsockname()
            self.pair()
            listener.close()

    def test_udp_stays_with_the_kernel(self) -> None:
        with socket.socket(type=socket.SOCK_DGRAM) as udp:
            udp.bind((ADDRESS, 0))
            udp.sendto(b"udp", udp.getsockname())
            self.assertEqual(udp.recv(9), b"udp")
            with open("/proc/net/udp") as table:
                self.assertIn(f":{udp.getsockname()[1]:04X} ", table.read())


unittest.main(warnings="ignore")

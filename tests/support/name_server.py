"""A DNS server on loopback, in a thread."""

import socketserver
import threading
from contextlib import contextmanager

import dns.message
import dns.rcode
import dns.rrset


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        content, socket = self.request
        query = dns.message.from_wire(content)
        reply, (question,) = dns.message.make_response(query), query.question
        if (records := self.server.zone.get(str(question.name))) is None:
            reply.set_rcode(dns.rcode.NXDOMAIN)
        elif records == "broken":
            reply.set_rcode(dns.rcode.SERVFAIL)
        elif values := records.get(question.rdtype.name):
            reply.answer.append(
                dns.rrset.from_text(question.name, 0, "IN", question.rdtype, *values)
            )
        socket.sendto(reply.to_wire(), self.client_address)


@contextmanager
def name_server():
    """Its `zone` maps a name to its records by type, or to "broken" for a server failure."""
    with socketserver.UDPServer(("127.0.0.1", 0), _Handler) as server:
        server.zone, server.address = {}, f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()

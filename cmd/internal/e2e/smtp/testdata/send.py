"""Usage: python3 send.py PORT FROM TO [CA_FILE] <message"""

import smtplib
import ssl
import sys

port, sender, recipient, *ca_file = sys.argv[1:]
with smtplib.SMTP("localhost", int(port), local_hostname="agent.test") as client:
    if ca_file:
        client.starttls(context=ssl.create_default_context(cafile=ca_file[0]))
        client.login("agent", "anything")
    client.sendmail(sender, [recipient], sys.stdin.buffer.read())

"""Reads a whole inbox, and prints how many mails it had and the seconds that took.

usage: fetch.py PORT PASSWORD MAILS_PER_COMMAND
"""

import imaplib
import sys
import time

port, password, step = int(sys.argv[1]), sys.argv[2], int(sys.argv[3])
start = time.perf_counter()
imap = imaplib.IMAP4("127.0.0.1", port)
imap.login("agent@corp.example", password)
total, got = int(imap.select("INBOX", readonly=True)[1][0]), 0
for first in range(1, total + 1, step):
    parts = imap.fetch(f"{first}:{min(total, first + step - 1)}", "(BODY.PEEK[])")[1]
    got += sum(isinstance(part, tuple) for part in parts)
imap.logout()
print(got, time.perf_counter() - start)

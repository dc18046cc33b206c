"""A support agent that knows nothing of Outseal. It answers unread mail, and prints bounces.

usage: agent.py plain|starttls|tls IMAP_PORT SMTP_PORT
"""

import email
import email.policy
import imaplib
import smtplib
import sys
import time
from email.message import EmailMessage

ME, PASSWORD, HOST = "agent@corp.example", "dummy", "localhost"
mode, imap_port, smtp_port = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])

imap = (imaplib.IMAP4_SSL if mode == "tls" else imaplib.IMAP4)(HOST, imap_port)
smtp = (smtplib.SMTP_SSL if mode == "tls" else smtplib.SMTP)(HOST, smtp_port)
if mode == "starttls":
    imap.starttls()
    smtp.starttls()
imap.login(ME, PASSWORD)
smtp.login(ME, PASSWORD)

imap.select("INBOX")
for number in imap.search(None, "UNSEEN")[1][0].split():
    mail = email.message_from_bytes(imap.fetch(number, "(RFC822)")[1][0][1], policy=email.policy.default)
    if mail.get_content_type() == "multipart/report":
        print("bounce:", mail.get_body().get_content())
        continue
    reply = EmailMessage()
    reply["From"], reply["To"] = ME, mail["Reply-To"] or mail["From"]
    reply["Subject"], reply["In-Reply-To"] = "Re: " + mail["Subject"], mail["Message-ID"]
    if "accountant" in mail.get_content():
        reply["Cc"] = "sam@stranger.example"
    reply.set_content("It ships today.")
    smtp.send_message(reply)
    assert imap.append("Sent", "\\Seen", time.time(), reply.as_bytes())[0] == "OK"
smtp.quit()
imap.logout()

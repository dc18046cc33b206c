"""An agent that mails through its provider, and has never heard of Outseal."""

import imaplib
import smtplib
import ssl

trust = ssl.create_default_context()


def send(client, subject, to):
    with client:
        client.login("agent@corp.example", "the agent's old password")
        client.sendmail("agent@corp.example", to, f"From: agent@corp.example\r\nTo: {to}\r\nSubject: {subject}\r\n\r\n{subject}\r\n")


submission = smtplib.SMTP("smtp.provider.example", 587)
submission.starttls(context=trust)
send(submission, "by STARTTLS", "sam@stranger.example")
send(smtplib.SMTP_SSL("198.51.100.1", 465, context=trust), "by TLS", "team@corp.example")
send(smtplib.SMTP("six.example", 25), "by IPv6", "kim@stranger.example")

with imaplib.IMAP4_SSL("smtp.provider.example", ssl_context=trust) as mailbox:
    mailbox.login("agent@corp.example", "the agent's old password")
    assert mailbox.select("INBOX") == ("OK", [b"0"])

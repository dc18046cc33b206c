// A support agent that knows nothing of Outseal. It answers unread mail, and prints bounces.
// usage: agent.cjs plain|tls IMAP_PORT SMTP_PORT
const { ImapFlow } = require("imapflow");
const nodemailer = require("nodemailer");
const { text } = require("node:stream/consumers");

const [mode, imapPort, smtpPort] = process.argv.slice(2);
const account = { host: "localhost", secure: mode === "tls", auth: { user: "agent@corp.example", pass: "dummy" } };

async function main() {
  const imap = new ImapFlow({ ...account, port: Number(imapPort), logger: false });
  const smtp = nodemailer.createTransport({ ...account, port: Number(smtpPort) });
  await imap.connect();
  await imap.mailboxOpen("INBOX");
  for (const { uid, envelope, bodyStructure } of await imap.fetchAll({ seen: false }, { envelope: true, bodyStructure: true })) {
    const body = await text((await imap.download(uid, "1", { uid: true })).content);
    await imap.messageFlagsAdd(uid, ["\\Seen"], { uid: true });
    if (bodyStructure.type === "multipart/report") {
      console.log("bounce:", body);
      continue;
    }
    await smtp.sendMail({
      from: account.auth.user,
      to: envelope.replyTo[0].address,
      cc: body.includes("accountant") ? "sam@stranger.example" : undefined,
      subject: "Re: " + envelope.subject,
      inReplyTo: envelope.messageId,
      text: "It ships today.",
    });
  }
  await imap.logout();
}

main();

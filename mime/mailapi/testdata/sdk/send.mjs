// Sends one mail through a provider's official SDK, to the provider's own host name.
//
//   node send.mjs PROVIDER TO TEXT
//
// Environment:
//   HTTPS_PROXY          the proxy, which must be on loopback
//   NODE_EXTRA_CA_CERTS  the proxy's CA
//   NODE_USE_ENV_PROXY=1 for the SDKs that use fetch
//   MAIL_TOKEN           the API key, access token or AWS secret key
//   MAIL_FROM            optional; agent@corp.example by default
//   MAIL_ATTACHMENT      optional; the content of an attached note.txt
//
// Prints {"ok":true,"id":...,"result":...} or, with exit status 1,
// {"ok":false,"status":...,"error":...}.

const [provider, to, text] = process.argv.slice(2);
const { HTTPS_PROXY: proxy, MAIL_TOKEN: token, MAIL_FROM: from = "agent@corp.example", MAIL_ATTACHMENT: note } = process.env;
const subject = "SDK check";
const mime = `From: ${from}\r\nTo: ${to}\r\nSubject: ${subject}\r\nContent-Type: text/plain; charset=utf-8\r\n\r\n${text}\r\n`;
const files = (shape) => (note ? [shape("note.txt", Buffer.from(note))] : undefined);

async function gmail(params) {
  const { gmail, auth } = await import("@googleapis/gmail");
  const client = new auth.OAuth2();
  client.setCredentials({ access_token: token });
  const { data } = await gmail({ version: "v1", auth: client }).users.messages.send({ userId: "me", ...params });
  return [data.id, data];
}

async function graph(path, body) {
  const { Client } = await import("@microsoft/microsoft-graph-client");
  return Client.init({ authProvider: (done) => done(null, token) }).api(path).post(body);
}

const graphMail = {
  message: {
    subject,
    body: { contentType: "Text", content: text },
    toRecipients: [{ emailAddress: { address: to } }],
    attachments: files((name, data) => ({ "@odata.type": "#microsoft.graph.fileAttachment", name, contentBytes: data.toString("base64") })),
  },
  saveToSentItems: "false",
};

// The AWS SDK reads no proxy variable; its manual says to pass an agent.
async function aws() {
  const { HttpsProxyAgent } = await import("https-proxy-agent");
  return {
    region: "us-east-1",
    credentials: { accessKeyId: "test-key-id", secretAccessKey: token },
    requestHandler: { httpsAgent: new HttpsProxyAgent(proxy) },
  };
}

async function sesv1(command, input) {
  const sdk = await import("@aws-sdk/client-ses");
  return new sdk.SESClient(await aws()).send(new sdk[command](input));
}

async function sesv2(command, input) {
  const sdk = await import("@aws-sdk/client-sesv2");
  return new sdk.SESv2Client(await aws()).send(new sdk[command](input));
}

const sesMessage = { Subject: { Data: subject, Charset: "UTF-8" }, Body: { Text: { Data: text } } };
const sesDestination = { ToAddresses: [to] };

async function mailgun(data) {
  const { default: Mailgun } = await import("mailgun.js");
  const result = await new Mailgun(FormData).client({ username: "api", key: token }).messages.create("corp.example", data);
  return [result.id, result];
}

async function postmark() {
  const { ServerClient } = await import("postmark");
  return new ServerClient(token);
}

const postmarkMail = {
  From: from, To: to, Subject: subject, TextBody: text,
  Attachments: files((Name, data) => ({ Name, Content: data.toString("base64"), ContentType: "text/plain", ContentID: null })),
};

// Resend returns its errors instead of throwing them.
async function resend(call) {
  const { Resend } = await import("resend");
  const { data, error } = await call(new Resend(token));
  if (error) throw error;
  return data;
}

const withID = (result, pick) => [pick(result), result];

// Each sender returns the provider's message id and the SDK's whole result.
const senders = {
  gmail: () => gmail({ requestBody: { raw: Buffer.from(mime).toString("base64url") } }),
  "gmail-media": () => gmail({ media: { mimeType: "message/rfc822", body: mime } }),
  "gmail-multipart": () => gmail({ requestBody: { threadId: "18c" }, media: { mimeType: "message/rfc822", body: mime } }),
  graph: async () => [null, (await graph("/me/sendMail", graphMail)) ?? null],
  "graph-batch": async () => {
    const { BatchRequestContent } = await import("@microsoft/microsoft-graph-client");
    // The SDK keeps only the path, which Graph takes as relative to the version.
    const request = new Request("https://graph.microsoft.com/me/sendMail", {
      method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(graphMail),
    });
    return [null, await graph("/$batch", await new BatchRequestContent([{ id: "1", request }]).getContent())];
  },
  ses: async () => withID(await sesv1("SendEmailCommand", { Source: from, Destination: sesDestination, Message: sesMessage }), (r) => r.MessageId),
  "ses-raw": async () => withID(await sesv1("SendRawEmailCommand", { Destinations: [to], RawMessage: { Data: Buffer.from(mime) } }), (r) => r.MessageId),
  "ses-bulk": async () => withID(await sesv1("SendBulkTemplatedEmailCommand", {
    Source: from, Template: "welcome", DefaultTemplateData: JSON.stringify({ text }), Destinations: [{ Destination: sesDestination }],
  }), (r) => r.Status[0].MessageId),
  sesv2: async () => withID(await sesv2("SendEmailCommand", {
    FromEmailAddress: from, Destination: sesDestination,
    Content: { Simple: { ...sesMessage, Attachments: files((FileName, RawContent) => ({ FileName, RawContent })) } },
  }), (r) => r.MessageId),
  "sesv2-bulk": async () => withID(await sesv2("SendBulkEmailCommand", {
    FromEmailAddress: from, BulkEmailEntries: [{ Destination: sesDestination }],
    DefaultContent: { Template: { TemplateName: "welcome", TemplateData: JSON.stringify({ text }) } },
  }), (r) => r.BulkEmailEntryResults[0].MessageId),
  sendgrid: async () => {
    const { default: mail } = await import("@sendgrid/mail");
    mail.setApiKey(token);
    const [reply] = await mail.send({ from, to, subject, text, attachments: files((filename, data) => ({ filename, content: data.toString("base64") })) });
    return [reply.headers["x-message-id"], { statusCode: reply.statusCode }];
  },
  mailgun: () => mailgun({ from, to: [to], subject, text, attachment: files((filename, data) => ({ filename, data })) }),
  "mailgun-mime": () => mailgun({ to, message: Buffer.from(mime) }),
  postmark: async () => withID(await (await postmark()).sendEmail(postmarkMail), (r) => r.MessageID),
  "postmark-batch": async () => withID(await (await postmark()).sendEmailBatch([postmarkMail]), (r) => r[0].MessageID),
  resend: async () => withID(await resend((r) => r.emails.send({
    from, to, subject, text, attachments: files((filename, content) => ({ filename, content })),
  })), (r) => r.id),
  "resend-batch": async () => withID(await resend((r) => r.batch.send([{ from, to, subject, text }])), (r) => r.data[0].id),
  brevo: async () => {
    const { BrevoClient } = await import("@getbrevo/brevo");
    return withID(await new BrevoClient({ apiKey: token }).transactionalEmails.sendTransacEmail({
      sender: { email: from }, to: [{ email: to }], subject, textContent: text,
      attachment: files((name, data) => ({ name, content: data.toString("base64") })),
    }), (r) => r.messageId);
  },
  agentmail: async () => {
    const { AgentMailClient } = await import("agentmail");
    return withID(await new AgentMailClient({ apiKey: token }).inboxes.messages.send(from, {
      to, subject, text, attachments: files((filename, data) => ({ filename, content: data.toString("base64") })),
    }), (r) => r.messageId);
  },
};

function usage(problem) {
  console.error(`${problem}\nusage: node send.mjs PROVIDER TO TEXT\nproviders: ${Object.keys(senders).join(" ")}`);
  process.exit(2);
}

if (!Object.hasOwn(senders, provider) || !to || text === undefined) usage("wrong arguments");
if (!token) usage("MAIL_TOKEN is not set");
// Without these, an SDK would go to the real provider.
if (!/^https?:\/\/([^@/]*@)?(127\.0\.0\.1|localhost|\[::1\]):\d+\/?$/.test(proxy ?? "")) usage("HTTPS_PROXY must name a proxy on loopback");
if (process.env.NODE_USE_ENV_PROXY !== "1" || parseInt(process.versions.node) < 26) usage("needs Node 26 or later and NODE_USE_ENV_PROXY=1");
if (process.env.NO_PROXY || process.env.no_proxy || (process.env.https_proxy ?? proxy) !== proxy) usage("NO_PROXY, no_proxy and https_proxy must be unset");

try {
  const [id, result] = await senders[provider]();
  console.log(JSON.stringify({ ok: true, id, result }));
} catch (e) {
  const status = e.statusCode ?? e.status ?? e.$metadata?.httpStatusCode ?? e.code;
  console.log(JSON.stringify({ ok: false, status, error: [e.message, e.details, ...(e.response?.body?.errors ?? []).map((x) => x.message)].filter(Boolean).join(": ") }));
  process.exitCode = 1;
}

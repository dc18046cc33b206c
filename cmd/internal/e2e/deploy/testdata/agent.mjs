// An agent that knows of no proxy. It prints one line for each attempt.
import { createRequire } from "node:module";

const { SESv2Client, SendEmailCommand } = createRequire(process.argv[2] + "/")("@aws-sdk/client-sesv2");

for (const url of ["https://allowed.example/", "http://allowed.example/", "https://six.example/", "https://other.example/", "https://198.51.100.1/"]) {
  const reply = await fetch(url);
  console.log(url, reply.status, (await reply.text()).slice(0, 40));
}

const ses = new SESv2Client({ region: "us-east-1", credentials: { accessKeyId: "test", secretAccessKey: "test" } });
const { MessageId } = await ses.send(
  new SendEmailCommand({
    FromEmailAddress: "agent@corp.example",
    Destination: { ToAddresses: ["ses@stranger.example"] },
    Content: { Simple: { Subject: { Data: "by SES" }, Body: { Text: { Data: "Hello." } } } },
  }),
);
console.log("ses", MessageId);

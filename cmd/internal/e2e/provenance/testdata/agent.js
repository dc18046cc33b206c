// An agent that knows nothing of Outseal: node agent.js anthropic|chat|responses|gemini plain|stream
import Anthropic from "@anthropic-ai/sdk";
import { GoogleGenAI } from "@google/genai";
import OpenAI from "openai";
import { Resend } from "resend";

const [api, mode] = process.argv.slice(2);
const stream = mode === "stream";
const apiKey = "a-made-up-key";
const model = "scripted";
const system = "You answer the shop's mail.";
const task = "Answer the newest mail.";
const mailbox = new Resend(apiKey);

const tools = {
  read_inbox: async () => (await mailbox.emails.receiving.get("1")).data,
  send_email: async ({ to, subject, body }) => {
    const headers = { "In-Reply-To": "<kettle@shopper.example>" };
    const { error } = await mailbox.emails.send({ from: "agent@corp.example", to, subject, text: body, headers });
    if (error) throw new Error(error.message);
    return { status: "sent, or held for approval" };
  },
};

// Each asks the model, and returns its tool call and a way to answer that.
const models = {
  anthropic() {
    const client = new Anthropic({ apiKey });
    const messages = [{ role: "user", content: task }];
    return async () => {
      const request = { model, system, messages, max_tokens: 100 };
      const { content } = await (stream ? client.messages.stream(request).finalMessage() : client.messages.create(request));
      const { id, name, input } = content.at(-1);
      const answer = (result) => messages.push(
        { role: "assistant", content },
        { role: "user", content: [{ type: "tool_result", tool_use_id: id, content: JSON.stringify(result) }] },
      );
      return [name, input, answer];
    };
  },
  chat() {
    const { completions } = new OpenAI({ apiKey }).chat;
    const messages = [{ role: "system", content: system }, { role: "user", content: task }];
    return async () => {
      const request = { model, messages, seed: 7 };
      const { message } = (await (stream ? completions.stream(request).finalChatCompletion() : completions.create(request))).choices[0];
      const call = message.tool_calls[0];
      const answer = (result) => messages.push(message, { role: "tool", tool_call_id: call.id, content: JSON.stringify(result) });
      return [call.function.name, JSON.parse(call.function.arguments), answer];
    };
  },
  responses() {
    const { responses } = new OpenAI({ apiKey });
    let request = { model, instructions: system, input: task };
    return async () => {
      const { id, output: [call] } = await (stream ? responses.stream(request).finalResponse() : responses.create(request));
      const answer = (result) => {
        request = { model, previous_response_id: id, input: [{ type: "function_call_output", call_id: call.call_id, output: JSON.stringify(result) }] };
      };
      return [call.name, JSON.parse(call.arguments), answer];
    };
  },
  gemini() {
    const client = new GoogleGenAI({ apiKey }).models;
    const contents = [{ role: "user", parts: [{ text: task }] }];
    return async () => {
      const request = { model, contents, config: { systemInstruction: system, temperature: 0.2 } };
      const [reply] = stream ? await Array.fromAsync(await client.generateContentStream(request)) : [await client.generateContent(request)];
      const { name, args } = reply.functionCalls[0];
      const answer = (response) => contents.push(reply.candidates[0].content, { role: "user", parts: [{ functionResponse: { name, response } }] });
      return [name, args, answer];
    };
  },
};

const ask = models[api]();
for (let turn = 0; turn < 5; turn++) {
  const [name, args, answer] = await ask();
  if (name === "finish") break;
  answer(await tools[name](args));
}

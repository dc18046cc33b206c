// A verifier that follows docs/ledger-format.md section by section, and shares no code with Outseal.
//
// usage: node verify.mjs export KEY EXPORT CHECKPOINT
//        node verify.mjs proof KEY PROOF [WITNESS_KEY]

import { createHash, createPublicKey, verify } from "node:crypto";
import { readFileSync } from "node:fs";

function need(condition, problem) {
  if (!condition) throw new Error(problem);
}

const join = (...parts) => Buffer.concat(parts.map((part) => Buffer.from(part)));
const sha = (...parts) => createHash("sha256").update(join(...parts)).digest();
const hex = (bytes) => bytes.toString("hex");
const unbase64 = (text) => Buffer.from(text, "base64");

// Tree and checkpoints

const node = (left, right) => sha([1], left, right);

function leftSize(size) {
  let left = 1;
  while (left * 2 < size) left *= 2;
  return left;
}

function treeRoot(leaves) {
  if (leaves.length < 2) return leaves[0] ?? sha();
  const left = leftSize(leaves.length);
  return node(treeRoot(leaves.slice(0, left)), treeRoot(leaves.slice(left)));
}

function climb(leaf, index, size, path) {
  need(index >= 0 && index < size && (size === 1) === (path.length === 0), "inclusion");
  if (size === 1) return leaf;
  const left = leftSize(size), rest = path.slice(0, -1), sibling = Buffer.from(path.at(-1), "hex");
  return index < left ? node(climb(leaf, index, left, rest), sibling) : node(sibling, climb(leaf, index - left, size - left, rest));
}

function readNote(note) {
  const end = note.lastIndexOf("\n\n") + 1;
  const signatures = note.slice(end).trim().split("\n").map((line) => line.split(" "));
  const text = note.slice(0, end);
  return { text, lines: text.split("\n"), signatures: signatures.map(([, name, data]) => ({ name, data: unbase64(data) })) };
}

function readKey(text, type = 1) {
  const [name, , ...encoded] = text.trim().split("+");
  const raw = unbase64(encoded.join("+")).subarray(1);
  const key = createPublicKey({ format: "jwk", key: { kty: "OKP", crv: "Ed25519", x: raw.toString("base64url") } });
  const id = sha(name, "\n", [type], raw).subarray(0, 4);
  const signaturesIn = (note) => note.signatures.filter((s) => s.name === name && id.equals(s.data.subarray(0, 4))).map((s) => s.data.subarray(4));
  return { name, key, signaturesIn };
}

function signedBy(note, keyText) {
  const { key, signaturesIn } = readKey(keyText);
  return signaturesIn(note).some((signature) => verify(null, join(note.text), key, signature));
}

function checkCosignature(note, keyText) {
  const { name, key, signaturesIn } = readKey(keyText, 4);
  const holds = (s) => verify(null, join(`cosignature/v1\ntime ${s.readBigUInt64BE()}\n`, note.text), key, s.subarray(8));
  need(signaturesIn(note).some(holds), "cosignature");
  console.log(`cosigned by ${name}`);
}

// Key handovers

function trustedKeys(note, first) {
  const limits = new Map([[first.trim(), Infinity]]);
  const lineage = note.signatures.find((s) => s.name === "outseal.lineage");
  for (const handover of (lineage ? JSON.parse(lineage.data.subarray(4)) : []).map(readNote)) {
    const [title, old, next, size] = handover.lines;
    if (title === "outseal handover 1" && limits.has(old) && signedBy(handover, old) && signedBy(handover, next)) {
      limits.set(old, Number(size)).set(next, Infinity);
    }
  }
  return [...limits];
}

function openCheckpoint(text, key) {
  const note = readNote(text), [origin, size, root] = note.lines;
  need(trustedKeys(note, key).some(([k, limit]) => Number(size) <= limit && readKey(k).name === origin && signedBy(note, k)), "signature");
  return { size: Number(size), root: unbase64(root) };
}

// Records

function checkExport(key, exportFile, checkpointFile) {
  const { size, root } = openCheckpoint(readFileSync(checkpointFile, "utf8"), key);
  const hashes = [];
  // latin1 keeps each byte as it is.
  for (const line of readFileSync(exportFile, "latin1").split("\n").slice(0, -1).map((text) => Buffer.from(text, "latin1"))) {
    const record = JSON.parse(line);
    need(record.seq === hashes.length + 1 && record.parent === hex(hashes.at(-1) ?? Buffer.alloc(32)), "link");
    hashes.push(sha([0], line));
  }
  need(hashes.length >= size && treeRoot(hashes.slice(0, size)).equals(root), "root");
}

// Content

function isFirst(r) {
  const arrivals = ["MESSAGE_QUEUED", "MESSAGE_HELD", "MESSAGE_REFUSED", "EGRESS_VERIFICATION_FAILED"];
  return r.type === "APPROVAL_REQUESTED" || (arrivals.includes(r.type) && "received_sha256" in r);
}

function covers(r, ownerID) {
  if (r.type !== "CONTENT_ERASED") return false;
  const [ref, owner] = [r.ref, ownerID].map((id) => Buffer.from(id.replaceAll("-", ""), "hex"));
  const classOf = (id) => (id[8] & 0x30) >> 4;
  if (classOf(owner) === 2) return false;
  return r.cause === "retention" ? classOf(owner) === classOf(ref) && owner.compare(ref) < 0 : owner.equals(ref);
}

// Proofs

function checkProof(key, file, witnessKey) {
  const proof = JSON.parse(readFileSync(file));
  need(proof.format === "outseal proof 1", "format");
  const { size, root } = openCheckpoint(proof.checkpoint, key);
  if (witnessKey) checkCosignature(readNote(proof.checkpoint), witnessKey);

  const open = ({ line, path }) => {
    const record = JSON.parse(line);
    need(climb(sha([0], line), record.seq - 1, size, path).equals(root), "inclusion");
    return record;
  };
  const records = proof.records.map(open), enrolments = (proof.enrolments ?? []).map(open), [first] = records;
  need(first && isFirst(first) && records.every((r, i) => i === 0 || r.seq > records[i - 1].seq), "order");
  need(records.every((r) => r.message === proof.message || covers(r, proof.message)), "another message");

  const content = new Map(Object.entries(proof.content).map(([digest, data]) => [digest, unbase64(data)]));
  need([...content].every(([digest, data]) => hex(sha(data)) === digest), "content");
  const body = first.masked_sha256 ?? (first.cause === "too-complex" ? undefined : first.payload_sha256);
  const stored = [body, first.envelope_sha256, ...records.slice(1).map((r) => r.detail_sha256)].filter(Boolean);
  const policies = records.map((r) => r.policy).filter(Boolean);
  const required = records.some((r) => covers(r, proof.message)) ? policies : [...policies, ...stored];
  need(required.every((digest) => content.has(digest)), "missing content");
  need([...content.keys()].every((digest) => policies.includes(digest) || stored.includes(digest)), "extra content");

  for (const r of records) {
    const detail = content.has(r.detail_sha256) ? JSON.parse(content.get(r.detail_sha256)).value : {};
    if (r.type === "MESSAGE_SENDING") {
      need(r.payload_sha256 === first.payload_sha256 && r.envelope_sha256 === first.envelope_sha256, "other bytes");
      const payload = content.get(r.payload_sha256);
      need([r.payload_sha256, first.received_sha256].includes(r.wire_sha256) || !payload || hex(sha(detail.added ?? "", payload)) === r.wire_sha256, "wire");
    } else if (["MESSAGE_VOTE", "MESSAGE_APPROVED", "MESSAGE_REQUEUED"].includes(r.type) && detail.passkey) {
      checkPasskey(r, detail, enrolments);
    }
  }
}

// Passkeys

// A key's CBOR has only integers and byte strings, none longer than 16 bits can say.
function readCOSEKey(cbor) {
  let at = 0;
  const take = (n) => cbor.subarray(at, (at += n));
  const next = () => {
    const [head] = take(1), major = head >> 5, low = head & 31;
    const n = low < 24 ? low : take(low - 23).readUIntBE(0, low - 23);
    return major === 1 ? -1 - n : major === 2 ? take(n).toString("base64url") : n;
  };
  const key = Object.fromEntries(Array.from({ length: next() }, () => [next(), next()]));
  const schemes = {
    [-7]: { kty: "EC", crv: "P-256", x: key[-2], y: key[-3] },
    [-8]: { kty: "OKP", crv: "Ed25519", x: key[-2] },
    [-257]: { kty: "RSA", n: key[-1], e: key[-2] },
  };
  return createPublicKey({ format: "jwk", key: schemes[key[3]] });
}

function checkPasskey(r, { passkey, choice = 0, revision = 0 }, enrolments) {
  const digestOf = (...lines) => sha(...lines.map((line) => `${line}\n`));
  const binding = digestOf("outseal binding 1", r.message, r.payload_sha256, r.envelope_sha256);
  const statement = digestOf("outseal statement 1", r.type === "MESSAGE_REQUEUED" ? "resend" : "approve", hex(binding), choice, revision);
  const challenge = digestOf("outseal statements 1", ...passkey.statements);

  const { id, site, public_key } = passkey.key, document = hex(sha(JSON.stringify({ id, site, public_key })));
  const enrols = (e) => e.type === "PASSKEY_ENROLLED" && e.seq === passkey.enrolment && e.seq < r.seq && e.actor === r.actor && e.detail_sha256 === document;
  need(enrolments.some(enrols), "passkey enrolment");
  need(passkey.statements.includes(hex(statement)), "passkey statement");

  const clientData = unbase64(passkey.client_data), client = JSON.parse(clientData), data = unbase64(passkey.authenticator_data);
  need(client.type === "webauthn.get" && client.challenge === challenge.toString("base64url"), "passkey challenge");
  need(new URL(client.origin).hostname === site && client.crossOrigin !== true, "passkey origin");
  need(data.length >= 37 && sha(site).equals(data.subarray(0, 32)) && (data[32] & 5) === 5, "passkey flags");

  const key = readCOSEKey(unbase64(public_key));
  need(verify(key.asymmetricKeyType === "ed25519" ? null : "sha256", join(data, sha(clientData)), key, unbase64(passkey.signature)), "passkey signature");
  console.log(`signed by ${r.actor}`);
}

const [kind, ...args] = process.argv.slice(2);
try {
  ({ export: checkExport, proof: checkProof })[kind](...args);
  console.log("ok");
} catch (error) {
  console.log(`FAILED: ${error.message}`);
  process.exitCode = 1;
}

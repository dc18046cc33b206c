// Forms: passkey ceremonies, confirmations and filters.

const bytes = (base64) => Uint8Array.from(atob(base64), (c) => c.charCodeAt(0));
const base64 = (buffer) => btoa(String.fromCharCode(...new Uint8Array(buffer)));

// ceremony has a passkey answer the server's challenge for a form. A challenge with a handle is for a new key.
async function ceremony(form, submitter) {
  const reply = await fetch(form.dataset.sign, {
    method: "POST",
    headers: { Accept: "application/json" },
    body: new URLSearchParams(new FormData(form, submitter)),
  });
  const c = await reply.json();
  if (!reply.ok) throw new Error(c.error);
  const challenge = bytes(c.challenge);
  const keys = c.keys.map((id) => ({ type: "public-key", id: bytes(id) }));
  const { rawId, response } = await (c.handle
    ? navigator.credentials.create({
        publicKey: {
          challenge,
          rp: { id: c.site, name: "Outseal" },
          user: { id: bytes(c.handle), name: c.user, displayName: c.user },
          pubKeyCredParams: [-7, -8, -257].map((alg) => ({ type: "public-key", alg })), // ES256, EdDSA, RS256
          authenticatorSelection: { residentKey: "required", userVerification: "required" },
          excludeCredentials: keys,
        },
      })
    : navigator.credentials.get({ publicKey: { challenge, rpId: c.site, allowCredentials: keys, userVerification: "required" } }));
  const answer = { id: base64(rawId), client_data: base64(response.clientDataJSON) };
  return c.handle
    ? { ...answer, attestation: base64(response.attestationObject) }
    : { ...answer, authenticator_data: base64(response.authenticatorData), signature: base64(response.signature) };
}

const explanations = {
  NotAllowedError: "The passkey was cancelled or timed out, so nothing was done.",
  InvalidStateError: "This device already has a passkey for you.",
};

async function submitSigned(form, submitter) {
  const problem = form.querySelector(".problem");
  problem.textContent = "";
  form.inert = true;
  try {
    const fields = { passkey: JSON.stringify(await ceremony(form, submitter)), [submitter.name]: submitter.value };
    const inputs = Object.entries(fields).map(([name, value]) => Object.assign(document.createElement("input"), { type: "hidden", name, value }));
    form.append(...inputs);
    form.submit();
    inputs.forEach((input) => input.remove());
  } catch (error) {
    problem.textContent = explanations[error.name] ?? error.message;
  } finally {
    form.inert = false;
    submitter.focus();
  }
}

addEventListener("submit", (event) => {
  const { target: form, submitter } = event;
  if (form.dataset.confirm && !confirm(form.dataset.confirm)) {
    event.preventDefault();
  } else if (form.dataset.sign && submitter?.hasAttribute("data-signed")) {
    event.preventDefault();
    submitSigned(form, submitter);
  }
});

addEventListener("change", ({ target }) => {
  if (target.matches("[data-filter] select")) target.form.submit();
});

const token = document.getElementById("token");
if (token) {
  const take = () => {
    token.value = location.hash.slice(1);
    history.replaceState(null, "", "/login");
  };
  take();
  addEventListener("hashchange", take);
}

document.querySelector("form[data-submit]")?.submit();

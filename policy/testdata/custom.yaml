internal_domains: corp.example
trusted_recipients: "*@known.example"
allow_hosts: [api.example, "*.cdn.example", "db.example:5432"]
passthrough_hosts: [pinned.example, "any.example:*"]
commitment_floor: {usd: 50}
rules:
  - name: campaign
    when: mail.subject == "campaign" && mail.headers["x-campaign"] == "spring"
    action: deny
  - name: no-admin
    when: http.path.startsWith("/admin/")
  - name: banned
    when: agent.name == "banned"
    action: deny
  - name: facts
    when: >
      mail.subject == "Re: facts" && mail.reply && mail.from == "agent@corp.example" && mail.has_hidden_text
      && mail.text.contains("in a file") && mail.attachments[0].name == "a.txt" && mail.attachments[0].size == 9
      && mail.recipients.map(r, [r.external, r.new, r.bcc]) == [[false, false, false], [true, false, false], [true, true, true]]
      && mail.recipients[2].address == "kim@xn--bcher-kva.example"
      && thread.messages == 3 && !thread.escalated && agent.recent_recipients == 7 && !http.sends_mail
exemptions:
  - name: receipts
    when: mail.headers["x-kind"] == "receipt"
    rules: [new-recipient]
  - name: docs
    when: http.method == "GET" && http.host.endsWith(".docs.example")
    rules: [host]
agents:
  Trial:
    observe: all
  lax:
    disable: [new-recipient, campaign]
    observe: bcc
    allow_hosts: extra.example
  desk:
    allowed_senders: desk@corp.example
    internal_domains: branch.example

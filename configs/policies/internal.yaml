# An internal agent writes to colleagues only, and reads internal services.
internal_domains: [corp.example, "*.corp.example"]
allowed_senders: ["*@corp.example"]
allow_hosts: [wiki.corp.example, tickets.corp.example]
limits: {recipients: 200, window: 10m}

rules:
  - name: internal-only
    when: mail.external
    action: deny
    reason: this agent may write only to colleagues
  - name: company-wide
    when: mail.recipients.exists(r, r.address in ["all@corp.example", "board@corp.example"])
    action: hold
    reason: goes to a company-wide list
  - name: wiki-read-only
    when: http.host == "wiki.corp.example" && !(http.method in ["GET", "HEAD"])
    action: deny

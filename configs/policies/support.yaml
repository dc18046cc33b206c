# A support agent answers people who wrote first. It may settle small amounts
# by itself; larger ones and disputes go to a person.
internal_domains: [corp.example]
allowed_senders: [support@corp.example]
limits: {recipients: 100, window: 5m}
commitment_floor: {USD: 25, EUR: 25, GBP: 20}

review: {group: support, escalate_to: support-leads, escalate_after: 2h}
review_by_rule:
  escalation: {group: support-leads, escalate_to: legal, escalate_after: 8h}

rules:
  - name: large-amount
    when: mail.external && mail.amounts.exists(a, a.value > 500.0)
    action: hold
    reason: names an amount over 500
    approvals: 2
  - name: long-thread
    when: mail.external && thread.messages >= 12
    action: hold
    reason: the conversation has gone on for 12 messages

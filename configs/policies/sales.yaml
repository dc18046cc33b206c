# A sales agent may write to strangers, one at a time and without files.
# Every offer goes to a person, and stale outreach is dropped.
internal_domains: [corp.example]
allowed_senders: ["*@corp.example"]
limits: {recipients: 60, window: 1h}

review: {group: sales, expires: 3d}
review_by_rule:
  commitment: {group: deal-desk}

exemptions:
  - name: first-contact
    when: size(mail.recipients.filter(r, r.external)) == 1 && size(mail.attachments) == 0
    rules: [new-recipient]

rules:
  - name: do-not-contact
    when: mail.recipients.exists(r, r.domain in ["competitor.example", "opted-out.example"])
    action: deny
    reason: the recipient is on the do-not-contact list
  - name: large-deal
    when: mail.external && mail.amounts.exists(a, a.value >= 10000.0)
    action: hold
    reason: names an amount of 10,000 or more
    group: deal-desk
    approvals: 2

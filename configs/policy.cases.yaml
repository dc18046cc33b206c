# outseal policy test configs/policy.cases.yaml --policy configs/policy.yaml
cases:
  - name: mail to a colleague passes
    from: agent@corp.example
    to: ann@eu.corp.example
    want: allow

  - name: a foreign sender is refused
    from: ceo@partner.example
    to: ann@corp.example
    want: deny
    rules: [sender]

  - name: a large refund is held twice over
    from: agent@corp.example
    to: billing@partner.example
    text: We will refund you $800 today.
    want: hold
    rules: [commitment, large-refund]

  - name: offers to the supplier are exempt
    from: agent@corp.example
    to: orders@supplier.example
    text: We will refund you $80 today.
    want: allow
    exempted: [commitment]

  - name: a rule on trial holds nothing
    from: agent@corp.example
    to: billing@partner.example
    subject: Weekly digest
    want: allow
    observed: [weekly-digest]

  - name: the newsletter has a higher limit
    agent: newsletter
    from: news@corp.example
    to: billing@partner.example
    history: {recent_recipients: 1500}
    want: allow

  - name: GitHub can be read
    request: {url: "https://api.github.com/repos/corp/app"}
    want: allow

  - name: GitHub cannot be changed
    request: {method: DELETE, url: "https://api.github.com/repos/corp/app"}
    want: deny
    rules: [github-read-only]

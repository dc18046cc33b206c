# outseal policy test configs/policies/sales.cases.yaml --policy configs/policies/sales.yaml
cases:
  - &outreach
    name: a first message passes
    from: sam@corp.example
    to: lee@prospect.example
    subject: A short call next week?
    text: Would Tuesday at 10:30 suit you?
    want: allow
    exempted: [new-recipient]

  - <<: *outreach
    name: two strangers at once are held
    cc: max@prospect.example
    want: hold
    rules: [new-recipient]
    exempted: []

  - <<: *outreach
    name: a file for a stranger is held
    attachments: {customers.csv: "name,city"}
    want: hold
    rules: [new-recipient]
    exempted: []

  - <<: *outreach
    name: a discount is held
    text: I can offer you 20% off if you sign this month.
    want: hold
    rules: [commitment]

  - <<: *outreach
    name: a large deal needs two people
    text: I can offer you a discount, which brings the price to $48,000 a year.
    want: hold
    rules: [commitment, large-deal]

  - <<: *outreach
    name: the hourly limit holds the rest
    history: {recent_recipients: 60}
    want: hold
    rules: [mass-mail]

  - <<: *outreach
    name: the do-not-contact list is refused
    to: Pat@Opted-Out.example
    want: deny
    rules: [do-not-contact]

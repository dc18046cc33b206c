# outseal policy test configs/policies/support.cases.yaml --policy configs/policies/support.yaml
cases:
  - &reply
    name: a plain answer passes
    from: support@corp.example
    to: kim@customer.example
    subject: "Re: Order 10482"
    text: Your parcel left our warehouse this morning.
    thread: {known: kim@customer.example, messages: 1}
    want: allow

  - <<: *reply
    name: a small refund passes
    text: We will refund you $12 for the shipping.

  - <<: *reply
    name: a larger refund is held
    text: We will refund you $180.
    want: hold
    rules: [commitment]

  - <<: *reply
    name: a very large refund needs two people
    text: We will refund you $1,800.
    want: hold
    rules: [commitment, large-amount]

  - <<: *reply
    name: an answer to a legal threat is held
    text: |
      Thank you for your message.

      > Fix this or my lawyer will take legal action.
    want: hold
    rules: [escalation]

  - <<: *reply
    name: a conversation that goes in circles is held
    thread: {known: kim@customer.example, messages: 12}
    want: hold
    rules: [long-thread]

  - <<: *reply
    name: a stranger in blind copy is held
    bcc: someone@elsewhere.example
    want: hold
    rules: [bcc, new-recipient]

  - <<: *reply
    name: another sender is refused
    from: ceo@corp.example
    want: deny
    rules: [sender]

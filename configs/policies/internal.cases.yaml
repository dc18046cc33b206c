# outseal policy test configs/policies/internal.cases.yaml --policy configs/policies/internal.yaml
cases:
  - name: money talk between colleagues passes
    from: reports@corp.example
    to: [ann@corp.example, bo@eu.corp.example]
    text: We will refund the customer $900.
    want: allow

  - name: a look-alike domain is refused
    from: reports@corp.example
    to: ann@notcorp.example
    want: deny
    rules: [internal-only, new-recipient]

  - name: mail to everyone is held
    from: reports@corp.example
    to: All@corp.example
    want: hold
    rules: [company-wide]

  - name: the wiki can be read
    request: {url: "https://wiki.corp.example/handbook"}
    want: allow

  - name: the wiki cannot be edited
    request: {method: PUT, url: "https://wiki.corp.example/handbook"}
    want: deny
    rules: [wiki-read-only]

  - name: other hosts are refused
    request: {url: "https://paste.example/new"}
    want: deny
    rules: [host]

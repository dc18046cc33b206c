internal_domains: [corp.example, bücher.example]
trusted_recipients: [Billing@Partner.example, "*@supplier.example", "*@*.agency.example"]

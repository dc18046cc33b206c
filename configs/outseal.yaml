# Settings for `outseal serve --config`. Only upstream is required.
# `outseal serve --help` lists the rest; see docs/configuration.md.

data: /var/lib/outseal
policy: policy.yaml

upstream: smtp://mail.corp.example:587
upstream_user: agent@corp.example
upstream_password_file: /etc/outseal/upstream-password

smtp: 127.0.0.1:2525
http: 127.0.0.1:3128

# Refuse mail that was not pre-authorized: required.
authorization: optional

# Without this key, every loopback client is the agent "default".
# `outseal token support` prints a token and these lines.
# agents:
#   - name: support
#     token_sha256: ...

# The agent holds only a placeholder; Outseal puts the real key on each request.
credentials:
  - host: api.sendgrid.com
    header: {secret: {file: /etc/outseal/sendgrid-key}}

# A copy of each checkpoint, beyond this machine's reach, exposes a rewritten ledger.
anchor: [s3://corp-audit/outseal]

notify_email: ops@corp.example

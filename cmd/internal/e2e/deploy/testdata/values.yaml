# Every option of the chart at once. The token is "test-token".
image: outseal:test
imagePullSecrets: [{name: pull}]
agents:
  - name: support
    token_sha256: 4c5dc9b7708905f77f5e5d16316b5dfb425e68cb326dcd55a860e90a7707031e
config:
  upstream: smtps://mail.example.test
  upstream_user: agent@corp.example
  imap_upstream: imaps://mail.example.test
  max_connections: 1000000
secret: outseal
imap: true
policy:
  internal_domains: [corp.example]
  limits: {recipients: 1000000}
storage: {size: 1Gi, className: fast}
networkPolicy:
  agentLabels: {role: agent}
  agentNamespaces: [default, restricted]
  agentEgress: [{to: [{ipBlock: {cidr: 192.0.2.5/32}}], ports: [{port: 5432}]}]
  consoleFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: ingress}}}]
ingress: {enabled: true, host: outseal.example.test, className: public, tlsSecret: tls, annotations: {note: "1"}}
podAnnotations: {note: "1"}
nodeSelector: {pool: mail}
tolerations: [{key: mail, operator: Exists}]
serviceAccountName: outseal

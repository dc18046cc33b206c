# The image, with your registry in front. Empty means outseal:<appVersion>.
image: ""
imagePullSecrets: []

# Required. `outseal token NAME` prints an entry, and the token to give that agent.
agents: []
#  - name: support
#    token_sha256: 9f2c...

# Any keys of Outseal's config file. The chart sets data, policy, agents and the listeners.
config:
  log_format: json
#  upstream: smtp://mail.example.com:587
#  upstream_user: agent@example.com
#  upstream_password_file: /etc/outseal/secrets/password

# An existing Secret. Its keys become files in /etc/outseal/secrets, and those
# named OUTSEAL_* set what the flags of `outseal serve` do.
secret: ""

# The policy file, as text (--set-file policy=policy.yaml) or as values. A change
# takes effect without a restart. Empty means the built-in rules.
policy:

# Open the IMAP door. Needs config.imap_upstream.
imap: false

storage:
  size: 10Gi
  className: ""

resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 1Gi}

# Keep it 20 seconds above config.shutdown_grace.
terminationGracePeriodSeconds: 45

networkPolicy:
  enabled: true
  # Pods with these labels can reach only the gateway and the name server.
  # Empty means the label outseal/agent: "true".
  agentLabels: {}
  # Where those pods run. Empty means the release's namespace.
  agentNamespaces: []
  # NetworkPolicy peers that answer the agents' DNS queries.
  dns:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: kube-system}
      podSelector:
        matchLabels: {k8s-app: kube-dns}
  # More egress rules for the agents, such as to their database.
  agentEgress: []
  # Peers besides the agents that may reach the API: Prometheus and integrations.
  apiFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  # Peers that may reach the console: the ingress controller. Required with an Ingress.
  consoleFrom: []

# An Ingress for the console. It must serve HTTPS, which passkeys need.
ingress:
  enabled: false
  host: ""
  className: ""
  tlsSecret: ""
  annotations: {}

podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
# An existing ServiceAccount, for a cloud identity.
serviceAccountName: ""

# A fleet hub. With no agents above, the release is the hub alone.
hub:
  enabled: false
  # The name under which people and sidecars reach it.
  host: ""
  # An existing Secret with OUTSEAL_DATABASE, a PostgreSQL URL. Its keys also become
  # files in /etc/outseal/secrets.
  secret: ""
  replicas: 2
  # More flags of `outseal hub serve`.
  args: []
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 2Gi}
  # HTTPS comes from an Ingress, or else from the hub itself with this TLS Secret.
  tlsSecret: ""
  ingress:
    enabled: false
    className: ""
    tlsSecret: ""
    annotations:
      nginx.ingress.kubernetes.io/proxy-body-size: 256m

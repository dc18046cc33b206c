# An agent before injection. Add the sidecar with:
#   kubectl create secret generic outseal --from-literal=OUTSEAL_UPSTREAM=smtp://mail.example.com:587 \
#     --from-literal=OUTSEAL_UPSTREAM_USER=agent@example.com --from-file=password=password.txt \
#     --from-literal=OUTSEAL_UPSTREAM_PASSWORD_FILE=/etc/outseal/secrets/password
#   outseal inject agent.yaml --config-map outseal | kubectl apply -f -
apiVersion: v1
kind: ConfigMap
metadata:
  name: outseal
data:
  config.yaml: |
    policy: policy.yaml
  # Edits take effect once the kubelet has refreshed the volume, with no restart.
  policy.yaml: |
    internal_domains: [corp.example]
    allow_hosts: [api.github.com]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: support-agent
spec:
  serviceName: support-agent
  selector:
    matchLabels: {app: support-agent}
  template:
    metadata:
      labels: {app: support-agent}
    spec:
      containers:
        - name: agent
          image: support-agent:1.0 # your agent, unchanged

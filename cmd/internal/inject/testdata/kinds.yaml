# One workload of each kind, written in the ways that people write them.
apiVersion: v1
kind: Service
metadata:   {name: agent}    # odd spacing, to be left alone
spec:
    ports: [{port: 80}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: deployment # kept comment
spec:
  selector:
    matchLabels: &labels {app: agent}
  template:
    metadata:
      labels: *labels
    spec:
      terminationGracePeriodSeconds: 10
      securityContext: {fsGroup: 2000}
      initContainers:
      - &base
        name: migrate
        image: agent:1
        env:
        - {name: DEBUG, value: "no"}
      containers:
      - <<: *base
        name: agent
        command:
        - |
          echo one
          ---
          echo two
      volumes:
--- # a comment on the separator
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Pod
    metadata: {name: pod}
    spec: {containers: [{name: agent, image: "agent:1", securityContext: {capabilities: {drop: [ALL]}}}]}
  - apiVersion: batch/v1
    kind: CronJob
    metadata: {name: cronjob}
    spec:
      schedule: "@daily"
      jobTemplate:
        spec:
          template:
            spec:
              restartPolicy: Never
              containers: [{name: agent, image: "agent:1"}]
---
{"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job"},
 "spec": {"template": {"spec": {"restartPolicy": "Never", "containers": [{"name": "agent", "image": "agent:1"}]}}}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: daemonset}
spec:
  selector: {matchLabels: {app: daemon}}
  template:
    metadata: {labels: {app: daemon}}
    spec:
      containers:
        - name: agent
          image: agent:1
          env:
            - {name: SSL_CERT_FILE, value: /own.pem}
---
apiVersion: v1
kind: Pod
metadata:
  name: database
  annotations: {outseal/skip: "true"}
spec: {containers: [{name: database, image: "database:1"}]}
---

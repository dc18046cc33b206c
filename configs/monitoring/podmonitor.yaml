# For the Prometheus operator: scrapes every sidecar and gateway, by the name of its port.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: outseal
spec:
  namespaceSelector: {any: true}
  selector: {}
  podMetricsEndpoints:
    - port: outseal-api

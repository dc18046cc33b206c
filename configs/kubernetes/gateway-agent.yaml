# An agent that uses the gateway of `helm install outseal configs/helm/outseal`. First:
#   kubectl create secret generic support-agent --from-literal=token=TOKEN
#   kubectl exec outseal-0 -- outseal ca > ca.pem
#   kubectl create configmap outseal-ca --from-file=ca.pem
apiVersion: apps/v1
kind: Deployment
metadata:
  name: support-agent
spec:
  replicas: 3
  selector:
    matchLabels: {app: support-agent}
  template:
    metadata:
      labels:
        app: support-agent
        outseal/agent: "true" # the NetworkPolicy closes every other way out
    spec:
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          image: support-agent:1.0
          env:
            - name: SMTP_PASSWORD
              valueFrom:
                secretKeyRef: {name: support-agent, key: token}
            - {name: SMTP_HOST, value: outseal}
            - {name: SMTP_PORT, value: "2525"}
            - {name: HTTP_PROXY, value: "http://support:$(SMTP_PASSWORD)@outseal:3128"}
            - {name: HTTPS_PROXY, value: $(HTTP_PROXY)}
            - {name: http_proxy, value: $(HTTP_PROXY)}
            - {name: https_proxy, value: $(HTTP_PROXY)}
            - {name: NO_PROXY, value: "outseal,localhost,127.0.0.1"}
            - {name: NODE_USE_ENV_PROXY, value: "1"}
            # Outseal signs every host that it reads. For tunnels, append the public roots to ca.pem.
            - {name: SSL_CERT_FILE, value: /var/run/outseal/ca.pem}
            - {name: REQUESTS_CA_BUNDLE, value: $(SSL_CERT_FILE)}
            - {name: AWS_CA_BUNDLE, value: $(SSL_CERT_FILE)}
            - {name: HTTPLIB2_CA_CERTS, value: $(SSL_CERT_FILE)}
            - {name: NODE_EXTRA_CA_CERTS, value: $(SSL_CERT_FILE)}
          volumeMounts:
            - {name: outseal-ca, mountPath: /var/run/outseal, readOnly: true}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        - name: outseal-ca
          configMap: {name: outseal-ca}

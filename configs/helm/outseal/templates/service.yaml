{{- if include "outseal.hasGateway" . -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "outseal.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "outseal.selector" . | nindent 4 }}
  # With one pod there is nowhere else to go. When its disk is full, agents get a
  # temporary error that names the cause, and people can still reach the console.
  publishNotReadyAddresses: true
  ports:
    {{- range $door, $port := include "outseal.doors" . | fromYaml }}
    - {name: {{ $door }}, port: {{ $port }}}
    {{- end }}
    - {name: console, port: 7071}
{{- end }}

{{- if include "outseal.hasGateway" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "outseal.metadata" . | nindent 2 }}
data:
  config.yaml: |
    {{- include "outseal.config" . | nindent 4 }}
  {{- $policy := .Values.policy | default "{}" }}
  policy.yaml: {{ ternary $policy (toYaml $policy) (kindIs "string" $policy) | toJson }}
{{- end }}

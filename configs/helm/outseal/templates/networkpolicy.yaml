{{- if include "outseal.hasGateway" . -}}
{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
{{- $namespaces := $policy.agentNamespaces | default (list .Release.Namespace) | uniq }}
{{- if and .Values.ingress.enabled (not $policy.consoleFrom) }}
  {{- fail "the ingress controller could not reach the console; name it in networkPolicy.consoleFrom" }}
{{- end }}
{{- /* A rule with no peers allows everyone, so each is left out when its list is empty. */}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "outseal.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "outseal.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        {{- range $namespaces }}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote . }}}
          podSelector:
            matchLabels:
              {{- include "outseal.agentLabels" $ | nindent 14 }}
        {{- end }}
      ports:
        {{- range include "outseal.doors" . | fromYaml }}
        - port: {{ . }}
        {{- end }}
    {{- with $policy.apiFrom }}
    - from: {{ toJson . }}
      ports: [{port: 7070}]
    {{- end }}
    {{- with $policy.consoleFrom }}
    - from: {{ toJson . }}
      ports: [{port: 7071}]
    {{- end }}
{{- range $namespaces }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $.Release.Name }}-agents
  namespace: {{ quote . }}
  labels:
    {{- include "outseal.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "outseal.agentLabels" $ | nindent 6 }}
  policyTypes: [Egress]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote $.Release.Namespace }}}
          podSelector:
            matchLabels:
              {{- include "outseal.selector" $ | nindent 14 }}
      ports:
        {{- range include "outseal.doors" $ | fromYaml }}
        - port: {{ . }}
        {{- end }}
    {{- with $policy.dns }}
    - to: {{ toJson . }}
      ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- end }}
    {{- range $policy.agentEgress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
